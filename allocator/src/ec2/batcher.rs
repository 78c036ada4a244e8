//! Joins questions about single instances into one Describe, and backs off while those fail.

use std::time::Duration;

use berth_pool::InstanceId;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::describe_backoff::DescribeBackoff;
use super::sdk::MOST_FILTER_VALUES;

const LARGEST_BATCH: usize = MOST_FILTER_VALUES;
/// How long a batch that is not full waits for more questions.
const WINDOW: Duration = Duration::from_millis(20);
/// More than one, so that a hung call does not stop the rest.
const BATCHES_IN_FLIGHT: usize = 4;

struct Question<A> {
    instance: InstanceId,
    asker: oneshot::Sender<A>,
}

/// The questions that wait for a batch, oldest first.
struct Backlog<A> {
    questions: Vec<Question<A>>,
    /// When the next batch stops waiting for more questions.
    ready_at: Instant,
}

impl<A> Backlog<A> {
    fn push(&mut self, question: Question<A>) {
        if self.questions.is_empty() {
            self.ready_at = Instant::now() + WINDOW;
        }
        self.questions.push(question);
        if self.questions.len() == LARGEST_BATCH {
            self.ready_at = Instant::now();
        }
    }

    /// Half of a batch is the newest questions, so that a new node does not wait behind a resync of
    /// thousands of pools. The other half is the oldest, so that every question has its turn.
    fn take_batch(&mut self) -> Vec<Question<A>> {
        const HALF: usize = LARGEST_BATCH / 2;
        self.questions.retain(|question| !question.asker.is_closed());
        let oldest_end = self.questions.len().min(HALF);
        let mut batch: Vec<_> = self.questions.drain(..oldest_end).collect();
        let newest_start = self.questions.len().saturating_sub(HALF);
        batch.extend(self.questions.drain(newest_start..));
        if self.questions.len() < LARGEST_BATCH {
            self.ready_at = Instant::now() + WINDOW;
        }
        batch
    }
}

/// Gives each asker its answer, and says whether the batch failed.
async fn deliver<A>(
    batch: Vec<Question<A>>,
    answering: impl Future<Output = Vec<A>>,
    is_failure: fn(&A) -> bool,
) -> bool {
    let answers = answering.await;
    let has_failed = answers.iter().any(is_failure);
    for (question, answer) in batch.into_iter().zip(answers) {
        // This fails only if the asker has stopped waiting.
        _ = question.asker.send(answer);
    }
    has_failed
}

pub struct Batcher<A>(mpsc::UnboundedSender<Question<A>>);

impl<A: Send + 'static> Batcher<A> {
    /// `answer` is never given an empty list, which EC2 would take to mean everything. It returns
    /// an answer for each instance, in order. `is_failure` says whether one comes from a failed call.
    pub fn start<F>(
        answer: impl Fn(Vec<InstanceId>) -> F + Send + 'static,
        is_failure: fn(&A) -> bool,
    ) -> Self
    where
        F: Future<Output = Vec<A>> + Send + 'static,
    {
        let (sender, mut questions) = mpsc::unbounded_channel::<Question<A>>();
        tokio::spawn(async move {
            let mut backlog = Backlog::<A> { questions: Vec::new(), ready_at: Instant::now() };
            let mut pace = DescribeBackoff::default();
            let mut in_flight = JoinSet::<bool>::new();
            loop {
                let may_send = !backlog.questions.is_empty() && in_flight.len() < BATCHES_IN_FLIGHT;
                let send_at = backlog.ready_at.max(pace.next_call());
                tokio::select! {
                    biased;
                    Some(has_failed) = in_flight.join_next() => pace.call_ended(has_failed.unwrap_or(true)),
                    question = questions.recv() => {
                        let Some(question) = question else { return };
                        backlog.push(question);
                    }
                    () = sleep_until(send_at), if may_send => {
                        let batch = backlog.take_batch();
                        if batch.is_empty() {
                            continue;
                        }
                        let instances = batch.iter().map(|question| question.instance.clone()).collect();
                        pace.call_began();
                        in_flight.spawn(deliver(batch, answer(instances), is_failure));
                    }
                }
            }
        });
        Self(sender)
    }

    pub async fn ask(&self, instance: InstanceId) -> A {
        let (asker, answer) = oneshot::channel();
        _ = self.0.send(Question { instance, asker });
        match answer.await {
            Ok(answer) => answer,
            // The batching task is gone, which happens only when the runtime shuts down.
            Err(_) => std::future::pending().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use parking_lot::Mutex;
    use tokio::time::sleep;

    use super::*;

    const LATENCY: Duration = Duration::from_millis(200);
    const MINUTE: Duration = Duration::from_secs(60);

    /// The instance that was asked about, or `None` if the call failed.
    type Answer = Option<InstanceId>;

    #[derive(Default)]
    struct Ec2 {
        is_down: bool,
        calls: usize,
    }

    fn instance(index: usize) -> InstanceId {
        format!("i-{index}").parse().unwrap()
    }

    async fn describe(ec2: Arc<Mutex<Ec2>>, instances: Vec<InstanceId>) -> Vec<Answer> {
        assert!((1..=LARGEST_BATCH).contains(&instances.len()));
        ec2.lock().calls += 1;
        sleep(LATENCY).await;
        if ec2.lock().is_down {
            return vec![None; instances.len()];
        }
        instances.into_iter().map(Some).collect()
    }

    fn batcher(ec2: &Arc<Mutex<Ec2>>) -> Arc<Batcher<Answer>> {
        let ec2 = ec2.clone();
        Arc::new(Batcher::start(move |instances| describe(ec2.clone(), instances), Answer::is_none))
    }

    /// A pool that asks every 10 s until it is answered. The first 1,000 start 10 ms apart.
    async fn retry(batcher: Arc<Batcher<Answer>>, index: usize) {
        sleep(Duration::from_millis(10 * index as u64)).await;
        while batcher.ask(instance(index)).await.is_none() {
            sleep(Duration::from_secs(10)).await;
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_thousand_pools_share_a_few_calls_while_ec2_fails_and_wait_no_more_after_it() {
        let ec2 = Arc::new(Mutex::new(Ec2 { is_down: true, calls: 0 }));
        let batcher = batcher(&ec2);
        let pools: JoinSet<()> = (0..1000).map(|index| retry(batcher.clone(), index)).collect();
        sleep(MINUTE).await;
        ec2.lock().calls = 0;
        sleep(MINUTE).await;
        let calls = ec2.lock().calls;
        assert!((10..=30).contains(&calls), "{calls} calls in a minute");

        ec2.lock().is_down = false;
        let recovered = Instant::now();
        pools.join_all().await;
        assert!(recovered.elapsed() < Duration::from_secs(15), "{:?}", recovered.elapsed());
        let asked = Instant::now();
        assert_eq!(batcher.ask(instance(0)).await, Some(instance(0)));
        assert!(asked.elapsed() < LATENCY * 2, "{:?}", asked.elapsed());
    }

    #[tokio::test(start_paused = true)]
    async fn a_new_question_does_not_wait_behind_a_resync_of_thousands() {
        let ec2 = Arc::<Mutex<Ec2>>::default();
        let batcher = batcher(&ec2);
        let mut resync = JoinSet::new();
        for index in 0..5000 {
            let batcher = batcher.clone();
            resync.spawn(async move { batcher.ask(instance(index)).await == Some(instance(index)) });
        }
        sleep(LATENCY / 2).await;
        let asked = Instant::now();
        assert_eq!(batcher.ask(instance(5000)).await, Some(instance(5000)));
        assert!(asked.elapsed() < LATENCY * 2, "{:?}", asked.elapsed());

        let own_answers = resync.join_all().await;
        assert!(!own_answers.contains(&false));
        assert_eq!(ec2.lock().calls, 26);
    }

    #[tokio::test(start_paused = true)]
    async fn a_question_whose_asker_has_gone_costs_no_call() {
        let ec2 = Arc::<Mutex<Ec2>>::default();
        let batcher = batcher(&ec2);
        assert!(tokio::time::timeout(WINDOW / 2, batcher.ask(instance(0))).await.is_err());
        sleep(MINUTE).await;
        assert_eq!(ec2.lock().calls, 0);
    }
}
