//! Progress bars for the steps that take long.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tokio::time::{Instant, sleep};

const PATIENCE: Duration = Duration::from_secs(1800);

pub fn bar(what: &'static str, total: usize) -> ProgressBar {
    let style =
        ProgressStyle::with_template("  {msg:28} {bar:30} {pos}/{len} {elapsed}").expect("a valid template");
    ProgressBar::new(total as u64).with_style(style).with_message(what)
}

/// Waits until `count` reaches `total`.
pub async fn count_up(
    what: &'static str,
    total: usize,
    every: Duration,
    mut count: impl AsyncFnMut() -> anyhow::Result<usize>,
) -> anyhow::Result<()> {
    let bar = bar(what, total);
    let began = Instant::now();
    loop {
        bar.set_position(count().await? as u64);
        if bar.position() >= total as u64 {
            return Ok(());
        }
        anyhow::ensure!(
            began.elapsed() < PATIENCE,
            "{what}: only {} of {total} after {PATIENCE:?}",
            bar.position()
        );
        sleep(every).await;
    }
}
