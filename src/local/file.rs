//! The local data file: a Dynoxide database.

use std::{fmt::Display, path::Path};

use aws_sdk_dynamodb::{Client, types::TimeToLiveSpecification};

use super::engine::Database;
use crate::error::BoxError;

/// Where the local server keeps its tables, unless it is told otherwise.
pub const DEFAULT_FILE: &str = "idempost.db";

pub(super) fn open(file: &Path) -> Result<Database, BoxError> {
    open_with(file, true)
}

/// Opens a data file that is there, even while a server has it open.
pub fn open_existing(file: &Path) -> Result<Database, BoxError> {
    open_with(file, false)
}

fn open_with(file: &Path, create: bool) -> Result<Database, BoxError> {
    let unusable = |cause: &dyn Display| {
        format!(
            "cannot use {} as the data file: {cause}. Choose another with --data.",
            file.display()
        )
    };
    // Absolute, because SQLite gives names such as `:memory:` and `file:x` other meanings.
    let path = std::path::absolute(file).map_err(|cause| unusable(&cause))?;
    // SQLite says "unable to open" whatever the cause, and opens a read-only file without a word.
    std::fs::File::options()
        .append(true)
        .create(create)
        .open(&path)
        .map_err(|cause| unusable(&cause))?;
    let path = path.to_str().ok_or_else(|| unusable(&"its name is not UTF-8"))?;
    Ok(Database::new(path).map_err(|cause| unusable(&cause))?)
}

/// Moves everything from SQLite's side files into the file itself.
pub(super) fn checkpoint(file: &Path) -> Result<(), BoxError> {
    let connection = rusqlite::Connection::open(std::path::absolute(file)?)?;
    let is_busy: bool =
        connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
    if is_busy {
        return Err(format!("{} is in use, so keep its -wal file with it", file.display()).into());
    }
    Ok(())
}

pub(super) async fn enable_ttl(client: &Client, table: &str) -> Result<(), BoxError> {
    let ttl = client.describe_time_to_live().table_name(table).send().await?;
    if ttl.time_to_live_description.and_then(|ttl| ttl.attribute_name).is_none() {
        let ttl =
            TimeToLiveSpecification::builder().enabled(true).attribute_name("expiresAt").build()?;
        client
            .update_time_to_live()
            .table_name(table)
            .time_to_live_specification(ttl)
            .send()
            .await?;
    }
    Ok(())
}
