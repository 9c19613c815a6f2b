//! What a wait is about at one moment, judged by the rules of its kind.

use std::time::Duration;

use super::job::JOB;
use super::{Labels, is_workload};
use super::{Pods, pods, rules};
use crate::ErrorKind;
use crate::kinds::Owned;
use crate::timeline::Object;
use crate::timeline::{Moment, POD, Record, Stage, Timeline};
use crate::verdict::goal::{Aim, Goal, Needs};
use crate::verdict::pending::{self, Cause};
use crate::verdict::stuck::{self, Obstacle};
use crate::verdict::{Ending, Verdict, autoscaler, deletion};

pub(crate) struct Selected<'a> {
    pub timeline: &'a Timeline,
    /// The one object, or every pod that a selection has covered. Deleted ones too.
    pub records: Vec<&'a Record>,
    /// The one object, or the workload whose pods are selected.
    pub workload: Option<&'a Record>,
    pub is_selection: bool,
    /// The workloads whose next pods are going to be in the selection.
    pub makers: Vec<&'a Record>,
}

impl<'a> Selected<'a> {
    pub fn object(timeline: &'a Timeline, record: Option<&'a Record>) -> Self {
        Self {
            timeline,
            records: record.into_iter().collect(),
            workload: record,
            is_selection: false,
            makers: Vec::new(),
        }
    }

    /// The pods that a workload has, and those that it had when they or it were deleted.
    pub fn pods_of(timeline: &'a Timeline, workload: Option<&'a Record>) -> Self {
        let of = |workload: &'a Record| {
            let live = pods(workload).live(timeline, workload);
            let is_live = |pod: &Record| live.binary_search_by_key(&pod.id, |it| it.id).is_ok();
            let was_orphaned = |record: &Record| {
                let is_after_deletion =
                    |end: Moment| workload.terminating.is_some_and(|deletion| deletion.version < end.version);
                record.controller().is_none()
                    && record
                        .owners
                        .iter()
                        .any(|it| it.uid == workload.uid && it.ended.is_some_and(is_after_deletion))
            };
            let is_orphan =
                |pod: &Record| was_orphaned(pod) || timeline.controller_of(pod).is_some_and(was_orphaned);
            pods(workload)
                .ever(timeline, workload)
                .into_iter()
                .filter(|pod| pod.terminating.is_some() || is_live(pod) || is_orphan(pod))
                .collect()
        };
        Self {
            timeline,
            records: workload.map(of).unwrap_or_default(),
            workload,
            is_selection: true,
            makers: Vec::new(),
        }
    }

    /// Every pod that it has covered.
    pub fn pods(&self) -> Vec<&'a Record> {
        self.records.iter().flat_map(|record| pods(record).ever(self.timeline, record)).collect()
    }

    /// Those of these pods that are of the revision by which their workload is judged.
    pub fn current(&self, pods: Vec<&'a Record>) -> Vec<&'a Record> {
        match self.workload {
            Some(workload) => rules(&workload.kind).current_pods(self.timeline, workload, pods),
            None => pods,
        }
    }

    /// The pods that a selection's wait is about: none that is being deleted, unless the wait is for their
    /// end, and they were only cleared away after their workload's.
    pub fn awaited_pods(&self, aim: Aim) -> Vec<&'a Record> {
        let end =
            self.workload.and_then(Record::finished).filter(|_| matches!(aim, Aim::Success | Aim::Failure));
        let counts = |pod: &&Record| end.map_or(pod.terminating.is_none(), |end| pod.was_undeleted_at(end));
        self.current(self.records.iter().copied().filter(counts).collect())
    }

    pub fn undeleted(&self) -> Vec<&'a Record> {
        self.records.iter().copied().filter(|pod| pod.terminating.is_none()).collect()
    }

    /// A verdict on a workload's pods cannot stay open once the workload has ended.
    pub fn unless_owner_ended<T>(&self, verdict: Verdict<T>, now: Duration) -> Verdict<T> {
        let owner_verdict = || match (self.final_ending(), self.workload) {
            (None, Some(owner)) => rules(&owner.kind).readiness(self.timeline, owner, now),
            (ending, _) => Verdict::Pending.unless_ended(ending),
        };
        match verdict {
            Verdict::Pending => match owner_verdict() {
                Verdict::Never(kind, happened) => {
                    Verdict::Never(kind, format!("have an owner that {happened}"))
                }
                _ => Verdict::Pending,
            },
            verdict => verdict,
        }
    }

    /// Whether a wait with that aim must expect more pods, of its workload or of any whose pods it selects.
    pub fn wants_more_pods(&self, aim: Aim) -> bool {
        let wants_more =
            |it: &Record| it.terminating.is_none() && rules(&it.kind).wants_more_pods(self.timeline, it, aim);
        self.workload.is_some_and(wants_more) || self.owing(aim).next().is_some()
    }

    /// Those of its makers that have yet to make a pod.
    pub fn owing(&self, aim: Aim) -> impl Iterator<Item = &'a Record> {
        self.makers.iter().copied().filter(move |maker| {
            let rules = rules(&maker.kind);
            !rules.is_final(maker) && rules.wants_more_pods(self.timeline, maker, aim)
        })
    }

    /// Never met if a Job that makes its pods has failed, though no pod may be left to show that.
    /// A deleted Job counts until another has followed it.
    pub fn no_job_has_failed(&self) -> Verdict {
        let between = |workload: &Record| self.timeline.descendants(&workload.uid, |_, it| it.kind != POD);
        let mut jobs = self.workload.map_or_else(|| self.makers.clone(), between);
        jobs.retain(|it| it.kind == JOB);
        let is_newest = |job: &Record| jobs.last().is_some_and(|newest| newest.id == job.id);
        match jobs.iter().find(|job| job.reached(Stage::Failed) && (job.exists() || is_newest(job))) {
            Some(job) => {
                Verdict::Never(ErrorKind::Failed, format!("include those of {}, which failed,", job.label()))
            }
            None => Verdict::Met(()),
        }
    }

    /// How its workload has ended, is sure to end, or was deleted.
    pub fn ending(&self) -> Option<Ending> {
        let workload = self.workload?;
        rules(&workload.kind).ending(workload).or_else(|| deletion::ending(self.timeline, workload))
    }

    /// As `ending`, once nothing more can change.
    fn final_ending(&self) -> Option<Ending> {
        let workload = self.workload?;
        if rules(&workload.kind).is_final(workload) {
            self.ending()
        } else {
            deletion::ending(self.timeline, workload)
        }
    }

    /// The object and its pods are gone. Of an unknown kind, only the pods that it owns directly count:
    /// whatever lies between may well have other owners, and stay.
    pub fn is_gone(&self) -> Verdict {
        let family = |record: &'a Record| match pods(record) {
            Pods::Unknown => Pods::Direct.live(self.timeline, record),
            known => known.family(self.timeline, record, Owned::Now),
        };
        deletion::all_gone(self.records.iter().flat_map(|record| family(record).into_iter().chain([*record])))
    }

    /// Pending for as long as it could still get stuck.
    pub fn could_get_stuck(&self, now: Duration) -> Verdict {
        let Some(record) = self.workload else { return Verdict::Pending };
        match rules(&record.kind).readiness(self.timeline, record, now) {
            Verdict::Met(()) => Verdict::never(ErrorKind::Mismatch, "became ready"),
            verdict => verdict.unless_ended(self.ending()).unless_deleted(self.timeline, record),
        }
    }

    /// Whether the rollout that began at `since` has been neither done, nor stuck, nor given up.
    pub fn is_rolling_out(&self, since: Moment, now: Duration) -> bool {
        let Some(workload) = self.workload.filter(|it| it.exists()) else { return false };
        // A container that crashes runs now and then, and is no obstacle at that moment.
        let has_crashed = self
            .current(self.pods())
            .iter()
            .any(|pod| pod.appeared().version > since.version && pod.reached(Stage::Restarted));
        let rules = rules(&workload.kind);
        (rules.readiness(self.timeline, workload, now) == Verdict::Pending
            || rules.keeps_outdated_pods(self.timeline, workload))
            && !has_crashed
            && self.obstacle(&Goal::readiness("")).is_none()
    }

    /// The obstacle to the goal that is due first.
    pub fn obstacle(&self, goal: &Goal) -> Option<Obstacle> {
        if goal.needs == Needs::Nothing {
            return None;
        }
        let of = |record: &'a Record| {
            let rules = rules(&record.kind);
            // A test that awaits a state of, say, a Deployment may be awaiting the very trouble of its pods.
            let pods = match rules.pods_are() {
                Pods::Through(_) if goal.aim == Aim::State && !self.is_selection => return None,
                Pods::Unknown if goal.aim == Aim::State => Pods::Direct,
                Pods::Unknown => {
                    return rules
                        .obstacle(self.timeline, record, goal)
                        .filter(|_| record.terminating.is_none());
                }
                pods => pods,
            };
            if record.terminating.is_some() || rules.ignores_obstacles(record, goal) {
                return None;
            }
            let pods = rules.current_pods(self.timeline, record, pods.active(self.timeline, record));
            let lasting = pods.into_iter().filter(|pod| !rules.is_replacing(record, pod));
            let of_pods = lasting.filter_map(|pod| {
                let obstacle = stuck::of_pod(self.timeline, pod, goal.needs)?;
                Some(match outdated(self.timeline, pod) {
                    Some(Cause { advice, .. }) => Obstacle { advice, ..obstacle },
                    None => obstacle,
                })
            });
            Obstacle::first(of_pods.chain(rules.obstacle(self.timeline, record, goal)))
        };
        if let Some(workload) = self.workload {
            return of(workload);
        }
        let own = self.records.iter().filter_map(|record| of(record).filter(|_| !self.is_superseded(record)));
        let of_maker = |maker: &Record| rules(&maker.kind).obstacle(self.timeline, maker, goal);
        Obstacle::first(own.chain(self.owing(goal.aim).filter_map(of_maker)))
    }

    /// The pods whose logs speak for it: none of a template that their workload has left behind. One pod speaks for itself.
    pub fn speaking_pods(&self) -> Vec<&'a Record> {
        let is_left_behind = |pod: &'a Record| {
            let controllers =
                std::iter::successors(self.timeline.controller_of(pod), |it| self.timeline.controller_of(it));
            controllers.take(2).filter(|workload| is_workload(&workload.kind) && workload.exists()).any(
                |workload| {
                    let rules = rules(&workload.kind);
                    rules.current_pods(self.timeline, workload, vec![pod]).is_empty()
                        || rules.has_left_behind(workload, pod)
                },
            )
        };
        let is_one_pod = self.workload.is_some_and(|it| it.kind == POD);
        self.current(self.pods()).into_iter().filter(|pod| is_one_pod || !is_left_behind(pod)).collect()
    }

    /// Whether a rollout is replacing that pod, so that its trouble will go with it.
    fn is_superseded(&self, pod: &'a Record) -> bool {
        let controller = |it: &&'a Record| self.timeline.controller_of(it);
        // No kind of the table has more than one other between it and its pods.
        std::iter::successors(controller(&pod), controller).take(2).any(|workload| {
            let current = |pods| rules(&workload.kind).current_pods(self.timeline, workload, pods);
            let is_of_old_revision = current(vec![pod]).is_empty()
                && !current(pods(workload).active(self.timeline, workload)).is_empty();
            is_of_old_revision || rules(&workload.kind).is_replacing(workload, pod)
        })
    }

    /// Why a wait ran out of time where nothing is stuck. `None` if there is nothing to look at.
    pub fn why_pending(&self, aim: Aim) -> Option<Cause> {
        let existing = || self.records.iter().copied().filter(|record| record.exists());
        let workload = self.workload.or_else(|| self.owing(aim).next());
        let record = existing().next().or(workload)?;
        if aim == Aim::Deletion {
            return Some(self.why_not_gone());
        } else if self.workload.unwrap_or(record).terminating.is_some() {
            return Some(pending::terminating(&self.pods()));
        } else if let Some((_, happened)) = self.final_ending() {
            let it = if self.is_selection { "their owner" } else { "it" };
            return Some(Cause::at_rest(
                &format!("{it} has {happened}"),
                "compare what the test expects with the state above",
            ));
        }

        let active = self.current(existing().flat_map(|it| pods(it).active(self.timeline, it)).collect());
        let own = workload.and_then(|it| {
            rules(&it.kind)
                .why_pending(self.timeline, it)
                .or_else(|| autoscaler::why_pending(self.timeline, it))
        });
        let of_pod = |pod: &&Record| {
            pending::of_pod(self.timeline, pod, aim)
                .map(|cause| outdated(self.timeline, pod).unwrap_or(cause))
        };
        let of_pods = active.iter().filter_map(of_pod);
        // What time cannot mend comes first, and the workload's own word on that before its pods'.
        let (under_way, lasting): (Vec<_>, Vec<_>) = own.into_iter().partition(Cause::is_under_way);
        let cause = lasting.into_iter().chain(of_pods).chain(under_way).min_by_key(Cause::is_under_way);
        let idle = || {
            Cause::unattended(
                "it still exists as shown below",
                "check that whatever should change it is running",
            )
        };
        cause.or_else(|| existing().next().or(self.workload.filter(|_| !self.is_selection)).map(|_| idle()))
    }

    fn why_not_gone(&self) -> Cause {
        if self.records.iter().any(|record| record.terminating.is_none()) {
            Cause::unattended("nothing has deleted it", "check that whatever should delete it is running")
        } else if let Some(maker) = self.owing(Aim::Progress).next() {
            Cause::new(format!("{} is going to make another", maker.label()), "scale that down, or delete it")
        } else {
            pending::terminating(&self.pods())
        }
    }
}

/// For a pod that is not ready, and that its controller therefore does not give the current template.
fn outdated(timeline: &Timeline, pod: &Record) -> Option<Cause> {
    let controller = timeline.controller_of(pod)?;
    (!pod.is_ready() && rules(&controller.kind).is_held_up_by(controller, pod)).then(|| {
        let (pod, controller) = (pod.label(), controller.label());
        Cause::new(
            format!("{pod} has an earlier template and is not ready, so {controller} does not replace it"),
            format!("delete {pod}: it has an earlier template, and {controller} does not replace a pod that is not ready"),
        )
    })
}

/// The workloads among these that give their pods those labels.
pub(crate) fn makers<'a>(
    candidates: impl IntoIterator<Item = &'a Record>,
    labels: &Labels,
) -> Vec<&'a Record> {
    let gives_labels = |workload: &Record| {
        let template = &workload.latest["spec"]["template"];
        template.is_object()
            && labels.iter().all(|(key, value)| template["metadata"]["labels"][key] == *value)
    };
    candidates
        .into_iter()
        .filter(|it| it.terminating.is_none() && is_workload(&it.kind) && gives_labels(it))
        .collect()
}
