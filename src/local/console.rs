//! The local server's stdout, which nobody has to read.

use std::{
    io::Write,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
        mpsc::{SyncSender, sync_channel},
    },
    time::Duration,
};

/// While nobody reads, this many lines wait. Later ones are dropped, and counted.
const MAX_WAITING: usize = 20_000;

#[derive(Clone, Debug)]
pub(super) struct Console {
    lines: SyncSender<String>,
    waiting: Arc<AtomicUsize>,
    dropped: Arc<AtomicUsize>,
}

impl Console {
    pub fn start() -> Self {
        let (lines, queue) = sync_channel(MAX_WAITING);
        let console = Self { lines, waiting: Arc::default(), dropped: Arc::default() };
        let waiting = console.waiting.clone();
        let dropped = console.dropped.clone();
        std::thread::spawn(move || {
            for line in queue {
                let _ = writeln!(std::io::stdout(), "{line}");
                if let count @ 1.. = dropped.swap(0, SeqCst) {
                    let _ = writeln!(
                        std::io::stdout(),
                        "{count} lines were dropped, as nobody was reading"
                    );
                }
                waiting.fetch_sub(1, SeqCst);
            }
        });
        console
    }

    pub fn print(&self, line: String) {
        self.waiting.fetch_add(1, SeqCst);
        if self.lines.try_send(line).is_err() {
            self.waiting.fetch_sub(1, SeqCst);
            self.dropped.fetch_add(1, SeqCst);
        }
    }

    /// Gives a reader half a second to take what is waiting.
    pub async fn flush(&self) {
        for _ in (0..50).take_while(|_| self.waiting.load(SeqCst) > 0) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}
