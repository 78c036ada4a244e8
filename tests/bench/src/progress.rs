//! Progress bars for the steps that take long.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tokio::time::{Instant, sleep};

/// How long a count may stand still. The reference may wait 5 minutes for a node's next report.
const PATIENCE: Duration = Duration::from_secs(360);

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
    let mut last_rise = Instant::now();
    loop {
        let reached = count().await? as u64;
        if reached >= total as u64 {
            return Ok(());
        }
        if reached > bar.position() {
            bar.set_position(reached);
            last_rise = Instant::now();
        }
        anyhow::ensure!(
            last_rise.elapsed() < PATIENCE,
            "{what}: still {reached} of {total} after {PATIENCE:?}"
        );
        sleep(every).await;
    }
}
