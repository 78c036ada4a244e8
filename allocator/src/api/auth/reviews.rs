//! Remembers the API server's verdicts, and renews those in use before a call has to wait for one.
//!
//! A review is a task of its own. A slow API server can take longer than a call's deadline, and the
//! next call would otherwise begin all over again.
//!
//! Bad tokens harm only each other. Their verdicts are kept apart, one connection can have only a few
//! reviews in flight, and a renewal needs no turn.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use berth_runtime::kubernetes;
use futures::future::BoxFuture;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{Instant, sleep};
use tonic::Status;

use super::question::Question;
use super::verdict::Authorization;
use crate::api::limits::shares::{Limit, Shares};
use crate::api::limits::tally::Tallies;

/// This long after it was answered, a verdict is reviewed again or forgotten.
const LIFETIME: Duration = Duration::from_secs(10);
/// A verdict holds while it is reviewed again, but never for longer than this after it was answered.
const LONGEST_LIFETIME: Duration = Duration::from_secs(30);
/// After the API server could not be asked, calls fail this long without asking it again.
const FAILURE_BACKOFF: Duration = Duration::from_millis(500);
const FIRST_REVIEWS_IN_FLIGHT: usize = 32;
const MOST_UNRENEWED: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

/// A caller has one verdict for each token and method. Past its share they still work, but are not renewed.
const RENEWED: Limit = Limit {
    name: "renewed_verdicts",
    unit: "verdicts that are renewed",
    each: 32,
    total: 256,
    reserve: 128,
    modest: 8,
};

/// Asks the API server.
pub type Ask = Box<dyn Fn(Question) -> BoxFuture<'static, kube::Result<Authorization>> + Send + Sync>;

struct Answer {
    verdict: Authorization,
    until: Instant,
}

/// A review's latest answer. `None` until it has one.
type Answers = watch::Receiver<Option<Answer>>;

/// The verdict of an answer that has not run out.
fn in_force(answer: Option<&Answer>) -> Option<&Authorization> {
    let answer = answer?;
    (Instant::now() < answer.until).then_some(&answer.verdict)
}

/// A question whose task runs: it waits for its first answer, or its verdict is being renewed.
struct Running {
    answers: Answers,
    last_call: Instant,
}

struct Memory {
    running: HashMap<Question, Running>,
    /// The last answers of tasks that have ended. Nearly all are refusals.
    unrenewed: LruCache<Question, Answers>,
}

impl Memory {
    /// Where the question's answer is, or soon will be. This counts as a use of it.
    fn find(&mut self, question: &Question) -> Option<Answers> {
        if let Some(running) = self.running.get_mut(question) {
            running.last_call = Instant::now();
            return Some(running.answers.clone());
        }
        let answers = self.unrenewed.get(question)?;
        let is_in_force = in_force(answers.borrow().as_ref()).is_some();
        is_in_force.then(|| answers.clone())
    }

    fn stop_renewing(&mut self, question: Question) {
        if let Some(running) = self.running.remove(&question) {
            self.unrenewed.put(question, running.answers);
        }
    }

    /// Says whether it forgot the question.
    fn forget_if_unused(&mut self, question: &Question, since: Instant) -> bool {
        let is_unused = self.running.get(question).is_none_or(|running| running.last_call <= since);
        if is_unused {
            self.running.remove(question);
        }
        is_unused
    }
}

/// The right to have a first review in flight.
struct Turn {
    _of_connection: OwnedSemaphorePermit,
    _of_all: OwnedSemaphorePermit,
}

pub struct Reviews {
    ask: Ask,
    memory: Mutex<Memory>,
    turns: Arc<Semaphore>,
    renewed: Arc<Shares>,
}

impl Reviews {
    pub fn new(ask: Ask, tallies: &Tallies) -> Arc<Self> {
        let memory = Memory { running: HashMap::new(), unrenewed: LruCache::new(MOST_UNRENEWED) };
        Arc::new(Self {
            ask,
            memory: Mutex::new(memory),
            turns: Arc::new(Semaphore::new(FIRST_REVIEWS_IN_FLIGHT)),
            renewed: Shares::new(RENEWED, tallies),
        })
    }

    /// The verdict, if a call can have it without waiting.
    pub fn known(&self, question: &Question) -> Option<Authorization> {
        let answers = self.memory.lock().find(question)?;
        let answer = answers.borrow();
        in_force(answer.as_ref()).cloned()
    }

    /// Waits for the verdict. If it takes a new review, that waits for one of the connection's turns.
    pub async fn verdict(
        self: &Arc<Self>,
        question: Question,
        connection_turns: &Arc<Semaphore>,
    ) -> Authorization {
        let found = self.memory.lock().find(&question);
        let mut answers = match found {
            Some(answers) => answers,
            None => {
                let turn = self.turn(connection_turns).await;
                self.find_or_begin(question, turn)
            }
        };
        let Ok(answer) = answers.wait_for(|answer| in_force(answer.as_ref()).is_some()).await else {
            return Err(cannot_check("its verdict ran out"));
        };
        answer.as_ref().expect("an answer was waited for").verdict.clone()
    }

    async fn turn(&self, connection_turns: &Arc<Semaphore>) -> Turn {
        let of_connection = connection_turns.clone().acquire_owned().await.expect("it is never closed");
        let of_all = self.turns.clone().acquire_owned().await.expect("it is never closed");
        Turn { _of_connection: of_connection, _of_all: of_all }
    }

    /// Another call may have begun the review while this one waited for its turn.
    fn find_or_begin(self: &Arc<Self>, question: Question, turn: Turn) -> Answers {
        let mut memory = self.memory.lock();
        if let Some(answers) = memory.find(&question) {
            return answers;
        }
        let (publish, answers) = watch::channel(None);
        memory
            .running
            .insert(question.clone(), Running { answers: answers.clone(), last_call: Instant::now() });
        tokio::spawn(self.clone().review_while_in_use(question, publish, turn));
        answers
    }

    async fn review_while_in_use(
        self: Arc<Self>,
        question: Question,
        publish: watch::Sender<Option<Answer>>,
        turn: Turn,
    ) {
        let mut answer = self.review(&question).await;
        drop(turn);
        let share = match &answer.verdict {
            Ok(caller) => self.renewed.take(caller, 1).ok(),
            Err(_) => None,
        };
        while share.is_some() && answer.verdict.is_ok() {
            let answered = Instant::now();
            answer.until = answered + LONGEST_LIFETIME;
            publish.send_replace(Some(answer));
            sleep(LIFETIME).await;
            if self.memory.lock().forget_if_unused(&question, answered) {
                return;
            }
            answer = self.review(&question).await;
        }
        publish.send_replace(Some(answer));
        self.memory.lock().stop_renewing(question);
    }

    async fn review(&self, question: &Question) -> Answer {
        match (self.ask)(question.clone()).await {
            Ok(verdict) => Answer { verdict, until: Instant::now() + LIFETIME },
            Err(error) => Answer {
                verdict: Err(cannot_check(&kubernetes::explain(&error))),
                until: Instant::now() + FAILURE_BACKOFF,
            },
        }
    }
}

fn cannot_check(why: &str) -> Status {
    Status::unavailable(format!("cannot check the token: {why}"))
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::future::join_all;
    use tokio::time::timeout;
    use tonic::Code;

    use super::*;
    use crate::api::limits::caller::Caller;

    const SECOND: Duration = Duration::from_secs(1);
    /// Two calls of 4 s each.
    const SLOW: Duration = Duration::from_secs(8);

    /// Takes the part of a token before its dot for the user. Nobody is called "bad".
    #[derive(Default)]
    struct ApiServer {
        delay: Duration,
        has_revoked: bool,
        is_down: bool,
        reviews: usize,
    }

    async fn answer(api_server: Arc<Mutex<ApiServer>>, question: Question) -> kube::Result<Authorization> {
        api_server.lock().reviews += 1;
        let delay = api_server.lock().delay;
        sleep(delay).await;
        let api_server = api_server.lock();
        if api_server.is_down {
            return Err(kube::Error::Service("down".into()));
        }
        let user = question.token.split('.').next().unwrap();
        if api_server.has_revoked || user == "bad" {
            return Ok(Err(Status::permission_denied("no")));
        }
        Ok(Ok(Caller::user(user)))
    }

    struct Rig {
        api_server: Arc<Mutex<ApiServer>>,
        reviews: Arc<Reviews>,
        connection: Arc<Semaphore>,
    }

    fn question(token: &str) -> Question {
        Question { token: token.to_owned(), method: None }
    }

    impl Rig {
        fn new(delay: Duration) -> Self {
            let api_server = Arc::new(Mutex::new(ApiServer { delay, ..ApiServer::default() }));
            let asked = api_server.clone();
            let ask: Ask = Box::new(move |question| answer(asked.clone(), question).boxed());
            Self {
                api_server,
                reviews: Reviews::new(ask, &Tallies::default()),
                connection: Arc::new(Semaphore::new(4)),
            }
        }

        async fn call(&self, token: &str) -> Result<Caller, Code> {
            self.reviews.verdict(question(token), &self.connection).await.map_err(|status| status.code())
        }

        fn admits_at_once(&self, token: &str) -> bool {
            self.reviews.known(&question(token)).is_some_and(|verdict| verdict.is_ok())
        }

        fn reviews_made(&self) -> usize {
            self.api_server.lock().reviews
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_review_outlives_the_calls_that_gave_up_on_it_and_its_lifetime_begins_with_its_answer() {
        let rig = Rig::new(SLOW);
        for _ in 0..3 {
            assert!(timeout(SECOND * 5 / 2, rig.call("pods")).await.is_err());
        }
        sleep(LIFETIME).await;
        assert!(rig.admits_at_once("pods"));
        assert_eq!(rig.reviews_made(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn calls_with_one_token_share_one_review() {
        let rig = Rig::new(SLOW);
        let verdicts = join_all((0..100).map(|_| rig.call("pods"))).await;
        assert_eq!(verdicts, vec![Ok(Caller::user("pods")); 100]);
        assert_eq!(rig.reviews_made(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_steady_caller_never_waits_again() {
        let rig = Rig::new(SLOW);
        rig.call("pods").await.unwrap();
        for _ in 0..50 {
            sleep(7 * SECOND).await;
            assert!(rig.admits_at_once("pods"));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_verdict_that_is_not_used_is_forgotten_without_a_review() {
        let rig = Rig::new(SECOND);
        rig.call("viewer").await.unwrap();
        sleep(LIFETIME + SECOND).await;
        assert!(!rig.admits_at_once("viewer"));
        assert_eq!(rig.reviews_made(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_revoked_right_stops_working_with_the_next_review() {
        let rig = Rig::new(SECOND);
        rig.call("pods").await.unwrap();
        rig.api_server.lock().has_revoked = true;
        sleep(SECOND).await;
        assert!(rig.admits_at_once("pods"));
        sleep(LIFETIME + SECOND).await;
        assert_eq!(rig.call("pods").await, Err(Code::PermissionDenied));
    }

    #[tokio::test(start_paused = true)]
    async fn a_renewal_that_hangs_does_not_keep_a_verdict_for_ever() {
        let rig = Rig::new(SECOND);
        rig.call("pods").await.unwrap();
        rig.api_server.lock().delay = 10 * LONGEST_LIFETIME;
        sleep(SECOND).await;
        assert!(rig.admits_at_once("pods"));
        sleep(LONGEST_LIFETIME).await;
        assert!(!rig.admits_at_once("pods"));
    }

    #[tokio::test(start_paused = true)]
    async fn an_api_server_that_failed_is_asked_again_only_after_a_backoff() {
        let rig = Rig::new(SECOND);
        rig.api_server.lock().is_down = true;
        assert_eq!(rig.call("pods").await, Err(Code::Unavailable));
        rig.api_server.lock().is_down = false;
        assert_eq!(rig.call("pods").await, Err(Code::Unavailable));
        sleep(FAILURE_BACKOFF).await;
        assert!(rig.call("pods").await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn bad_tokens_on_one_connection_do_not_delay_a_review_for_another() {
        let rig = Rig::new(SLOW);
        let tokens: Vec<_> = (0..100).map(|index| format!("bad.{index}")).collect();
        let flood = join_all(tokens.iter().map(|token| rig.call(token)));
        let other_connection = Arc::new(Semaphore::new(1));
        let meanwhile = async {
            sleep(SECOND).await;
            timeout(SLOW + SECOND, rig.reviews.verdict(question("pods"), &other_connection)).await
        };
        let (_, verdict) = tokio::join!(flood, meanwhile);
        assert!(verdict.unwrap().is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn many_tokens_of_others_do_not_evict_a_verdict_or_grow_without_bound() {
        let rig = Rig::new(Duration::ZERO);
        rig.call("pods").await.unwrap();
        for index in 0..MOST_UNRENEWED.get() {
            assert!(rig.call(&format!("bad.{index}")).await.is_err());
            assert!(rig.call(&format!("viewer.{index}")).await.is_ok());
        }
        assert!(rig.admits_at_once("pods"));
        assert_eq!(rig.reviews.memory.lock().running.len(), 1 + RENEWED.each);
    }
}
