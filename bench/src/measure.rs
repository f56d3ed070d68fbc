//! Clocks, memory and quantiles.

use std::{process::Child, time::Duration};

use idempost::testing::Process;
use nix::{time::ClockId, unistd::Pid};

pub fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

/// User and system time of all of a process's threads.
fn cpu_millis(process: &Child) -> f64 {
    let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(process.id() as i32)).unwrap();
    millis(clock.now().unwrap().into())
}

/// CPU time so far, once the function has gone back to sleep.
pub async fn settled_cpu(function: &Process) -> f64 {
    function.ready().await;
    tokio::time::sleep(Duration::from_millis(2)).await;
    cpu_millis(&function.child)
}

pub fn thread_cpu_millis() -> f64 {
    millis(ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap().into())
}

/// The peak of a process's resident memory.
pub fn peak_megabytes(process: &Child) -> f64 {
    try_peak_megabytes(process).expect("the process is alive")
}

/// `None` once the process has ended.
pub fn try_peak_megabytes(process: &Child) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).ok()?;
    let line = status.lines().find(|line| line.starts_with("VmHWM"))?;
    Some(line.split_whitespace().nth(1)?.parse::<f64>().ok()? / 1024.0)
}

#[derive(Default)]
pub struct Samples(pub Vec<f64>);

impl Samples {
    pub fn quantile(&self, share: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[((sorted.len() - 1) as f64 * share).round() as usize]
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }
}

/// Starts a Markdown table.
pub fn table(columns: &[&str]) {
    println!("\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}
