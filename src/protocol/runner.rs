//! Whoever is committing: one request, or the finisher on one step.

use std::sync::{Arc, atomic::AtomicBool};

use tokio::time::Instant;

use super::settings::Settings;
use crate::steps::lease::{Hold, Role};
use crate::{
    identity::actor::Actor,
    pacing::budget::Budget,
    store::{random, record::Nonce},
    work::attempt::Reader,
};

pub(crate) struct Runner<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) budget: &'a Arc<Budget>,
    pub(crate) request_id: &'a str,
    pub(crate) role: Role,
    pub(crate) nonce: Nonce,
    /// Whether the last look at the request's key found it free.
    pub(crate) is_key_free: AtomicBool,
}

impl<'a> Runner<'a> {
    pub fn for_request(
        settings: &'a Settings,
        budget: &'a Arc<Budget>,
        request_id: &'a str,
    ) -> Self {
        let (role, is_key_free) = (Role::Request, false.into());
        Self { settings, budget, request_id, role, nonce: random(), is_key_free }
    }

    pub(crate) fn reader(&self, actor: &Actor) -> Reader {
        let dynamo = self.settings.dynamo.clone();
        Reader { dynamo, budget: self.budget.clone(), actor: actor.clone() }
    }

    pub(crate) fn hold(&self) -> Hold {
        let left = self.budget.deadline.saturating_duration_since(Instant::now());
        Hold { by: self.nonce, role: self.role, until: self.settings.dynamo.now() + left }
    }
}
