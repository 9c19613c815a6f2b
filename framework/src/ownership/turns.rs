//! Waits for a turn. The wait counts against no timeout, and only cancelling or a signal ends it.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::claims::{Claims, Commons, Decision, Seat, Seating, Want};
use super::estate;
use super::owner::Owner;
use super::seats::{self, Floor};
use crate::api::Api;
use crate::base::sync::locked;
use crate::host::{announce, signals};
use crate::{Context, Error, ErrorKind, Result};

/// A waiter looks often at first, and then less, since dozens would take CPU from the tests that run.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

enum Attempt {
    Granted,
    /// With what to announce.
    Refused(String),
    /// A test has died, and what it has left in force must go first.
    MetTheDead(Vec<String>),
}

/// Takes a want back when its wait ends, however that is.
struct Wanting<'a>(&'a Owner, Want);

impl Drop for Wanting<'_> {
    fn drop(&mut self) {
        if locked(&self.0.seat).wants.contains(&self.1) {
            drop(self.0.change_seat(|seat| seat.wants.retain(|it| *it != self.1)));
        }
    }
}

/// A wait for another test.
pub(super) struct Queueing<'a> {
    owner: &'a Owner,
    context: Context,
    pub began: Instant,
    announced: String,
}

impl<'a> Queueing<'a> {
    pub fn new(owner: &'a Owner, context: &Context) -> Self {
        Self {
            owner,
            context: context.overtime(Duration::MAX),
            began: Instant::now(),
            announced: String::new(),
        }
    }

    pub fn announce(&mut self, why: &str) {
        if self.announced != why {
            announce(&format!("{} waits for its turn: {why}", locked(&self.owner.seat).describe()));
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
                self.owner.clock.skip_since(self.began);
                tokio::time::sleep(SHORTEST_PAUSE).await;
            }
        };
        let outcome = tokio::select! {
            output = self.context.bound(what, work) => output,
            () = signals::received() => Err(signals::interrupted()),
            never = stand_still => never,
        };
        self.owner.clock.skip_since(self.began);
        outcome
    }

    pub fn api(&self, api: &Api) -> Api {
        api.under(&self.context)
    }
}

impl Claims {
    /// The whole cluster, because of that object.
    pub(super) fn to_cluster(key: String) -> Self {
        Self { changes: [(Commons::Cluster, key)].into(), ..Self::default() }
    }
}

impl Owner {
    /// Returns once it has all of the claims. It keeps them until it leaves.
    pub(super) async fn take_turn(&self, api: &Api, claims: Claims) -> Result {
        let wanting = Wanting(self, Want { since: SystemTime::now(), claims });
        let (mut queueing, mut disarmed) = (Queueing::new(self, &api.context), Vec::new());
        loop {
            match self.attempt(&wanting.1, &disarmed)? {
                Attempt::Granted => return Ok(()),
                Attempt::Refused(why) => {
                    queueing.announce(&why);
                    queueing.off_the_clock(&format!("its turn: {why}"), queueing.pause()).await?;
                }
                Attempt::MetTheDead(dead) => {
                    let api = queueing.api(api);
                    let disarming = Box::pin(estate::disarm_dead(&self.cluster, &api));
                    queueing.off_the_clock("what a dead test has left to go", disarming).await??;
                    disarmed.extend(dead);
                }
            }
        }
    }

    fn attempt(&self, want: &Want, disarmed: &[String]) -> Result<Attempt> {
        let folder = self.cluster.folder();
        let floor = Floor::take(folder)?;
        let mut own = locked(&self.seat);
        let mut all = floor.seats(folder)?;
        // After the seats, so that a test which dies just now is among the one or the other.
        let dead = seats::dead(folder);
        all.retain(|it| it.namespace != own.namespace);
        // It counts as waiting from its first attempt, or whoever waits for it to stop running would seem to be deadlocked.
        all.push(Seat { wants: [&own.wants[..], std::slice::from_ref(want)].concat(), ..own.clone() });

        let was_waiting = own.wants.contains(want);
        let attempt = match Seating(&all).decide(&all[all.len() - 1], want, SystemTime::now()) {
            _ if dead.iter().any(|it| !disarmed.contains(it)) => Attempt::MetTheDead(dead),
            Decision::Go => Attempt::Granted,
            Decision::Wait(obstacle) => Attempt::Refused(obstacle.to_string()),
            Decision::Deadlock(it, object) => {
                own.wants.retain(|it| it != want);
                self.write_seat(&floor, &own)?;
                return Err(deadlock(&own, it.seat, it.object, object));
            }
        };
        if matches!(attempt, Attempt::Granted) {
            own.wants.retain(|it| it != want);
            own.holds.add(&want.claims);
        } else if was_waiting {
            return Ok(attempt);
        } else {
            own.wants.push(want.clone());
        }
        self.write_seat(&floor, &own).map(|()| attempt)
    }

    pub(super) fn change_seat(&self, change: impl FnOnce(&mut Seat)) -> Result {
        let floor = Floor::take(self.cluster.folder())?;
        let mut seat = locked(&self.seat);
        change(&mut seat);
        self.write_seat(&floor, &seat)
    }

    fn write_seat(&self, floor: &Floor, seat: &Seat) -> Result {
        locked(&self.file).as_ref().map_or(Ok(()), |file| file.write(floor, seat))
    }
}

fn deadlock(own: &Seat, other: &Seat, wanted: &str, held: &str) -> Error {
    Error::new(ErrorKind::Usage, format!("{} and {} would wait for each other for ever", own.describe(), other.describe()))
        .detail(format!("the first waits because of {wanted}, and the second because of {held}"))
        .advise("apply those objects in one call and in their final form, give them names of their own in each test, or make one test `exclusive()`")
}
