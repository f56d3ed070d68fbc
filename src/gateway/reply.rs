//! A response, as each gateway wants it from Lambda.

use std::{borrow::Cow, collections::BTreeMap};

use lambda_http::http::{
    HeaderMap, HeaderValue,
    header::{CONTENT_ENCODING, SET_COOKIE},
};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use super::event::Gateway;
use crate::{Response, http::delivery::join_repeated};

type Text<'a> = Cow<'a, str>;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Reply<'a> {
    status_code: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    status_description: Option<String>,
    headers: BTreeMap<&'a str, Text<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    multi_value_headers: Option<BTreeMap<&'a str, Vec<Text<'a>>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cookies: Option<Vec<Text<'a>>>,
    body: Text<'a>,
    is_base64_encoded: bool,
}

pub(crate) fn write(response: Response, gateway: Gateway) -> serde_json::Result<Box<RawValue>> {
    let (mut parts, body) = response.into_parts();
    let has_lists = matches!(gateway, Gateway::V1 | Gateway::LoadBalancer { has_lists: true });
    if !has_lists {
        join_repeated(&mut parts.headers);
    }
    let headers = &parts.headers;
    let mut reply = Reply { status_code: parts.status.as_u16(), ..Reply::default() };
    if has_lists {
        let lists = headers.keys().map(|name| (name.as_str(), values(headers, name.as_str())));
        reply.multi_value_headers = Some(lists.collect());
    } else {
        reply.headers = headers.iter().map(|(name, value)| (name.as_str(), text(value))).collect();
    }
    match gateway {
        Gateway::V2 => {
            reply.headers.remove(SET_COOKIE.as_str());
            reply.cookies = Some(values(headers, SET_COOKIE.as_str()));
        }
        Gateway::LoadBalancer { .. } => reply.status_description = Some(parts.status.to_string()),
        Gateway::V1 => {}
    }
    (reply.body, reply.is_base64_encoded) = match str::from_utf8(&body) {
        Ok(text) if !headers.contains_key(CONTENT_ENCODING) => (text.into(), false),
        _ => (aws_smithy_types::base64::encode(&body).into(), true),
    };
    to_raw_value(&reply)
}

fn values<'a>(headers: &'a HeaderMap, name: &str) -> Vec<Text<'a>> {
    headers.get_all(name).iter().map(text).collect()
}

fn text(value: &HeaderValue) -> Text<'_> {
    String::from_utf8_lossy(value.as_bytes())
}
