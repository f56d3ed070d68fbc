//! Dollars for a million requests, at us-east-1 list prices. This is arithmetic, not a bill.

use crate::database::Usage;

const WRITE_UNITS: f64 = 0.625;
const READ_UNITS: f64 = 0.125;
const INVOCATIONS: f64 = 0.20;
const GB_SECOND: f64 = 0.000_016_666_7;
const LOG_GB: f64 = 0.50;
/// About what Lambda's own START, END and REPORT lines take.
const PLATFORM_LOG_BYTES: u64 = 350;

/// At 128 MB, where a function has 128/1769 of a core.
pub fn of_request(usage: &Usage, cpu_millis: f64, latency_millis: f64) -> f64 {
    let seconds = (latency_millis - cpu_millis + cpu_millis * 1769.0 / 128.0) / 1000.0;
    usage.write_units * WRITE_UNITS
        + usage.read_units * READ_UNITS
        + INVOCATIONS
        + seconds * 0.125 * GB_SECOND * 1e6
}

pub fn of_logs(bytes: u64) -> f64 {
    (bytes + PLATFORM_LOG_BYTES) as f64 * 1e6 / f64::from(1 << 30) * LOG_GB
}
