//! Runs users' code so that, if it blocks, it holds up only itself.

use std::{
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::{sync::Notify, task::spawn_blocking};

/// Polls `future` on tokio's pool for blocking work. It takes a thread only during a poll, so code
/// that awaits needs few, and dropping this future drops the other. `None` if it panics.
pub(super) async fn off_thread<T: Send + 'static>(mut future: BoxFuture<'static, T>) -> Option<T> {
    let woken = Arc::new(Woken(Notify::new()));
    loop {
        let waker = Waker::from(woken.clone());
        let polled = spawn_blocking(move || {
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
