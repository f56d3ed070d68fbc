//! Runs users' code so that, if it blocks, it holds up only itself.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker},
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::{sync::Notify, task::spawn_blocking};

static POLLS_UNDER_WAY: AtomicUsize = AtomicUsize::new(0);

/// Whether some step's code is blocking a thread. Between invocations, that is code which was cut
/// off. Lambda would freeze it, and it could make its call hours after its step has ended.
#[cfg(feature = "lambda")]
pub(crate) fn is_code_blocked() -> bool {
    POLLS_UNDER_WAY.load(SeqCst) > 0
}

/// Counts one poll, until it is dropped.
struct UnderWay;

impl UnderWay {
    fn begin() -> Self {
        POLLS_UNDER_WAY.fetch_add(1, SeqCst);
        Self
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        POLLS_UNDER_WAY.fetch_sub(1, SeqCst);
    }
}

/// Polls `future` on tokio's pool for blocking work. It takes a thread only during a poll, so code
/// that awaits needs few, and dropping this future drops the other. `None` if it panics.
pub(super) async fn off_thread<T: Send + 'static>(mut future: BoxFuture<'static, T>) -> Option<T> {
    let woken = Arc::new(Woken(Notify::new()));
    loop {
        let waker = Waker::from(woken.clone());
        let under_way = UnderWay::begin();
        let polled = spawn_blocking(move || {
            let _under_way = under_way;
            let poll = future.poll_unpin(&mut Context::from_waker(&waker));
            (poll, future)
        });
        future = match polled.await.ok()? {
            (Poll::Ready(output), _) => return Some(output),
            (Poll::Pending, future) => future,
        };
        woken.0.notified().await;
    }
}

struct Woken(Notify);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}
