//! The local data file: a Dynoxide database with the two tables.

use std::path::Path;

use aws_sdk_dynamodb::{Client, error::DisplayErrorContext, types::TimeToLiveSpecification};
use idempost::{
    BoxError,
    testing::engine::{self, Database},
};

pub const DEFAULT_FILE: &str = "idempost.db";
// The template's logical ids, which is what `sam local` passes to the function as table names.
pub const ORDERS: &str = "OrdersTable";
pub const RECORDS: &str = "IdempotencyTable";

pub fn open(file: &Path) -> Result<Database, BoxError> {
    let unusable = |cause: &dyn std::fmt::Display| {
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
        .create(true)
        .open(&path)
        .map_err(|cause| unusable(&cause))?;
    let path = path.to_str().ok_or_else(|| unusable(&"its name is not UTF-8"))?;
    Ok(Database::new(path).map_err(|cause| unusable(&cause))?)
}

/// A copy in memory, because the engine cannot open a file without being able to change it.
pub fn snapshot(file: &Path) -> Result<Database, BoxError> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        format!(
            "cannot read {}: {cause}. Name a data file with --data, or a table with --table.",
            file.display()
        )
    };
    let path = file.canonicalize().map_err(|cause| unreadable(&cause))?;
    let database = Database::memory()?;
    database.restore_from(&path.to_string_lossy()).map_err(|cause| unreadable(&cause))?;
    Ok(database)
}

pub async fn create_tables(client: &Client) -> Result<(), String> {
    let create = async {
        for table in [ORDERS, RECORDS] {
            engine::create_table(client, table, &["pk"]).await?;
        }
        let ttl = client.describe_time_to_live().table_name(RECORDS).send().await?;
        if ttl.time_to_live_description.and_then(|ttl| ttl.attribute_name).is_none() {
            let ttl = TimeToLiveSpecification::builder()
                .enabled(true)
                .attribute_name("expiresAt")
                .build()?;
            client
                .update_time_to_live()
                .table_name(RECORDS)
                .time_to_live_specification(ttl)
                .send()
                .await?;
        }
        Ok::<_, BoxError>(())
    };
    create
        .await
        .map_err(|cause| format!("cannot create the tables: {}", DisplayErrorContext(&*cause)))
}
