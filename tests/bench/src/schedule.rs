//! Does things at fixed times, however slowly the earlier ones went.
//!
//! A load that waited for each reply would slow down for a slow contender, and so flatter it.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep_until};

/// Past this many unfinished actions the next starts late. Its delay still counts from when it was due.
const MOST_IN_FLIGHT: usize = 64;

/// Each item with its time from the start.
pub fn evenly<T>(per_second: u32, items: impl IntoIterator<Item = T>) -> impl Iterator<Item = (Duration, T)> {
    let times = (0..).map(move |serial| Duration::from_secs(serial) / per_second);
    times.zip(items)
}

/// Runs `act` for each item, which it gives the instant at which that was due.
pub async fn follow<T>(
    start: Instant,
    items: impl IntoIterator<Item = (Duration, T)>,
    act: impl AsyncFn(Instant, T) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let when_due = stream::iter(items).then(async |(after, item)| {
        sleep_until(start + after).await;
        Ok((start + after, item))
    });
    when_due.try_for_each_concurrent(MOST_IN_FLIGHT, |(due, item)| act(due, item)).await
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn slow_actions_delay_no_others_and_late_ones_keep_their_due_times() {
        let start = Instant::now();
        let times = Mutex::new(Vec::new());
        let act = async |due: Instant, _| {
            times.lock().push([due - start, start.elapsed()].map(|time| time.as_millis()));
            sleep(Duration::from_secs(10)).await;
            Ok(())
        };
        follow(start, evenly(50, 0..=MOST_IN_FLIGHT), act).await.unwrap();
        let times = times.into_inner();
        assert_eq!(times[MOST_IN_FLIGHT - 1], [1260, 1260]);
        assert_eq!(times[MOST_IN_FLIGHT], [1280, 10_000]);
    }
}
