//! One test's turns. A wait for one counts against no timeout, and only cancelling or a signal ends it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Once};
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::claims::{Claims, Decision, LockRecord, Locks, Want};
use super::lock_table::{self, LockTable, RecordFile};
use crate::api::Api;
use crate::base::context::Clock;
use crate::base::sync::{Flag, locked};
use crate::cluster::Folder;
use crate::host::{announce, signals};
use crate::{Context, Error, ErrorKind, Result};

/// A waiter looks often at first, and then less, since dozens would take CPU from the tests that run.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// What one namespace of a live test holds and wants, kept in step with its record in the lock table.
pub(crate) struct Turns {
    /// It stands still while the test waits for its turn.
    pub clock: Arc<Clock>,
    /// The waits of a crash test's rounds are announced once for all.
    pub is_of_a_round: Flag,
    folder: Folder,
    record: Mutex<LockRecord>,
    /// `None` once the test has left.
    file: Mutex<Option<RecordFile>>,
}

/// A wish for some claims. It stands in the lock table from its first refusal until it is granted or dropped.
pub(crate) struct Request<'a> {
    turns: &'a Turns,
    want: Want,
}

pub(crate) enum Answer {
    /// The test keeps the claims until it leaves.
    Granted,
    /// With the reason, to be announced.
    Refused(String),
    /// The tests of these namespaces have died, and what they have left in force must go first.
    DeadTests(Vec<String>),
}

impl Turns {
    pub fn new(folder: &Folder, clock: Arc<Clock>, record: LockRecord) -> Result<Self> {
        let file = RecordFile::create(folder, &record.namespace)?;
        Ok(Self {
            clock,
            is_of_a_round: Flag::default(),
            folder: folder.clone(),
            record: Mutex::new(record),
            file: Mutex::new(Some(file)),
        })
    }

    pub fn request(&self, claims: Claims) -> Request<'_> {
        Request { turns: self, want: Want { since: SystemTime::now(), claims } }
    }

    /// The digest of the content with which it holds that name.
    pub fn content_of(&self, key: &str) -> Option<String> {
        locked(&self.record).holds.names.get(key).cloned()
    }

    pub fn is_waiting(&self) -> bool {
        !locked(&self.record).wants.is_empty()
    }

    /// The names that it holds, each with the digest of its content.
    pub fn names(&self) -> BTreeMap<String, String> {
        locked(&self.record).holds.names.clone()
    }

    pub fn holds(&self, key: &str) -> bool {
        self.content_of(key).is_some()
    }

    /// Notes that it has asked for the objects with these labels, so that it may lean on them though they are installed.
    pub fn supply(&self, labels: impl IntoIterator<Item = String>) -> Result {
        self.change(|record| record.supplied.extend(labels))
    }

    pub fn give_back(&self, keys: &[String]) -> Result {
        self.change(|record| record.holds.names.retain(|key, _| !keys.contains(key)))
    }

    /// Gives up all of them, and removes the record.
    pub fn leave(&self) {
        if let Some(file) = locked(&self.file).take() {
            file.remove();
        }
    }

    /// Gives up all of them, but leaves the record as a dead test does. The next test then removes what is still in force.
    pub fn abandon(&self) {
        locked(&self.file).take();
    }

    fn change(&self, change: impl FnOnce(&mut LockRecord)) -> Result {
        let table = LockTable::take(&self.folder)?;
        let mut record = locked(&self.record);
        change(&mut record);
        self.write(&table, &record)
    }

    fn write(&self, table: &LockTable, record: &LockRecord) -> Result {
        locked(&self.file).as_ref().map_or(Ok(()), |file| file.write(table, record))
    }
}

impl Request<'_> {
    /// Looks at the lock table once. `cleared` are the dead tests that the caller has dealt with.
    pub fn ask(&self, cleared: &[String]) -> Result<Answer> {
        let Self { turns, want } = self;
        let table = LockTable::take(&turns.folder)?;
        let mut own = locked(&turns.record);
        let mut all = table.records(&turns.folder)?;
        // After the records, so that a test which dies just now is among the one or the other.
        let dead = lock_table::dead(&turns.folder);

        // It counts as waiting from its first attempt, or whoever waits for it to stop running would seem to be deadlocked.
        let was_waiting = own.wants.contains(want);
        if !was_waiting {
            own.wants.push(want.clone());
        }
        all.retain(|record| record.namespace != own.namespace);
        all.push(own.clone());

        let held_before = own.holds.clone();
        let answer = match Locks(&all).decide(&all[all.len() - 1], want, SystemTime::now()) {
            _ if dead.iter().any(|test| !cleared.contains(test)) => Ok(Answer::DeadTests(dead)),
            Decision::Wait(obstacle) => Ok(Answer::Refused(obstacle.to_string())),
            Decision::Go => {
                own.holds.add(&want.claims);
                Ok(Answer::Granted)
            }
            Decision::Deadlock(obstacle, held) => Err(deadlock(&own, obstacle.record, obstacle.object, held)),
        };
        let is_over = matches!(answer, Ok(Answer::Granted) | Err(_));
        if is_over {
            own.wants.retain(|other| other != want);
        }
        if is_over || !was_waiting {
            turns.write(&table, &own)?;
        }
        locked(&turns.file).iter().for_each(RecordFile::renew);
        if is_over && !table.is_kept() {
            // This process was stopped meanwhile, and has decided by records that are out of date.
            own.holds = held_before;
            drop((own, table));
            return self.ask(cleared);
        }
        answer
    }

    /// Enters it as waiting, without asking. A test that waits is not in another's way.
    pub fn stand(&self) -> Result {
        self.turns.change(|record| record.wants.push(self.want.clone()))
    }
}

impl Drop for Request<'_> {
    fn drop(&mut self) {
        if locked(&self.turns.record).wants.contains(&self.want) {
            drop(self.turns.change(|record| record.wants.retain(|other| *other != self.want)));
        }
    }
}

/// A wait for another test.
pub(crate) struct Queueing<'a> {
    turns: &'a Turns,
    context: Context,
    pub began: Instant,
    announced: String,
}

impl<'a> Queueing<'a> {
    pub fn new(turns: &'a Turns, context: &Context) -> Self {
        Self {
            turns,
            context: context.overtime(Duration::MAX),
            began: Instant::now(),
            announced: String::new(),
        }
    }

    pub fn announce(&mut self, why: &str) {
        static ROUNDS: Once = Once::new();
        let record = locked(&self.turns.record);
        if self.turns.is_of_a_round.is_raised() {
            ROUNDS
                .call_once(|| announce(&format!("the rounds of the crash test wait for their turns: {why}")));
        } else if self.announced != why {
            announce(&format!("{} waits for its turn: {why}", record.describe()));
            why.clone_into(&mut self.announced);
        }
    }

    pub fn pause(&self) -> tokio::time::Sleep {
        tokio::time::sleep((self.began.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
    }

    /// Runs `work` while the test's clock stands still.
    pub async fn off_the_clock<T>(&self, what: &str, work: impl Future<Output = T>) -> Result<T> {
        let stand_still = async {
            loop {
                self.turns.clock.skip_since(self.began);
                tokio::time::sleep(SHORTEST_PAUSE).await;
            }
        };
        let outcome = tokio::select! {
            output = self.context.bound(what, work) => output,
            () = signals::received() => Err(signals::interrupted()),
            never = stand_still => never,
        };
        self.turns.clock.skip_since(self.began);
        outcome
    }

    pub fn api(&self, api: &Api) -> Api {
        api.under(&self.context)
    }
}

fn deadlock(own: &LockRecord, other: &LockRecord, wanted: &str, held: &str) -> Error {
    Error::new(ErrorKind::Usage, format!("{} and {} would wait for each other for ever", own.describe(), other.describe()))
        .detail(format!("the first waits because of {wanted}, and the second because of {held}"))
        .advise("apply those objects in one call and in their final form, give them names of their own in each test, or make one test `exclusive()`")
}
