//! Where a command finds its table: in a local data file, or in DynamoDB.

use std::path::{Path, PathBuf};

use crate::{
    BoxError, Error, Idempotency,
    local::{
        self,
        engine::{self, Database},
    },
    redact::chain,
};
use aws_config::BehaviorVersion;
use aws_sdk_dynamodb::{Client, types::error::ResourceNotFoundException};
use rusqlite::{Connection, OpenFlags};
use tempfile::TempDir;

/// The tables' names in a local file.
pub const RECORDS: &str = "IdempotencyTable";
pub const STEPS: &str = "StepsTable";
const TIMERS: &str = "TimersTable";

#[derive(clap::Args)]
pub struct Source {
    /// The local server's data file [default: idempost.db]
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    /// A deployed table, reached by the standard AWS variables and profiles. With --data, a table in that file
    #[arg(long, value_name = "NAME")]
    table: Option<String>,
}

pub struct Opened {
    pub client: Client,
    pub table: String,
    pub is_file: bool,
    _copy: Option<TempDir>,
}

impl Opened {
    /// Settings in which the table is the steps table. Nothing reads their record table.
    pub fn as_steps(&self) -> Idempotency {
        Idempotency::new(self.client.clone(), RECORDS).steps_table(&self.table)
    }

    /// The same, with the timers table that was named, or else with the file's if it has one.
    pub async fn as_steps_and_timers(&self, named: Option<String>) -> Idempotency {
        let in_file =
            self.is_file && self.client.describe_table().table_name(TIMERS).send().await.is_ok();
        let timers = named.or(in_file.then(|| TIMERS.into()));
        timers.into_iter().fold(self.as_steps(), Idempotency::timers_table)
    }

    /// Says why something could not be done with the steps.
    pub fn cannot(&self, doing: &'static str, failure: impl Into<Error>) -> String {
        let error = failure.into();
        let is_missing = chain(&error).any(|link| link.is::<ResourceNotFoundException>());
        match is_missing && self.is_file {
            true => format!("this data file has no table {}, so it holds no steps.", self.table),
            false => failed(doing)(error),
        }
    }
}

pub enum Access {
    Read,
    Write,
}

impl Source {
    pub async fn open(self, default_table: &str, access: Access) -> Result<Opened, BoxError> {
        if let (None, Some(table)) = (&self.data, &self.table) {
            return Ok(Opened {
                client: aws_client().await?,
                table: table.clone(),
                is_file: false,
                _copy: None,
            });
        }
        let file = self.data.unwrap_or(local::DEFAULT_FILE.into());
        let (database, copy) = match access {
            Access::Write => (local::open_existing(&file)?, None),
            Access::Read => {
                let folder = TempDir::new()?;
                let database = snapshot(&file, folder.path()).map_err(|cause| {
                    format!("cannot read {}: {cause}. Name a data file with --data, or a table with --table.", file.display())
                })?;
                (database, Some(folder))
            }
        };
        let client = engine::client(
            &engine::serve(database, ([127, 0, 0, 1], 0).into())?,
            engine::connector(),
        );
        Ok(Opened {
            client,
            table: self.table.unwrap_or(default_table.into()),
            is_file: true,
            _copy: copy,
        })
    }
}

/// A copy on disk, because the engine cannot open a file without being able to change it. It is
/// made in one read transaction, so a server's writes neither spoil it nor wait for it.
fn snapshot(file: &Path, folder: &Path) -> Result<Database, BoxError> {
    let copy = folder.join("copy.db");
    let original =
        Connection::open_with_flags(file.canonicalize()?, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    original.execute("VACUUM INTO ?1", [copy.to_string_lossy()])?;
    local::open_existing(&copy)
}

async fn aws_client() -> Result<Client, BoxError> {
    let https = crate::lambda::with_system_roots();
    let config = aws_config::defaults(BehaviorVersion::latest()).http_client(https).load().await;
    config
        .region()
        .ok_or("no Region is set. Set AWS_REGION, or choose a profile with AWS_PROFILE.")?;
    Ok(Client::new(&config))
}

/// An operator is shown what a client is not.
pub fn failed(doing: &'static str) -> impl Fn(Error) -> String {
    move |error| format!("cannot {doing}: {}", error.causes().unwrap_or_default())
}
