//! The steps for the hooks in what `helm template` has printed.

use std::time::Instant;

use kindtest::{Applied, Error, Hook, Result};

use super::hooks::Object;
use super::judge::{Judge, Stop, Workload, success};
use crate::exit::FAILED;
use crate::verdict::Verdict;

impl Judge<'_> {
    /// Runs the hooks of one event as Helm does.
    pub(super) async fn run_hooks(&self, objects: &[Object]) -> Result<(), Stop> {
        for object in objects {
            let is = |property: fn(&Hook) -> bool| object.hook.as_ref().is_some_and(property);
            if is(Hook::replaces_earlier) {
                self.delete_hook(object).await?;
            } else if is(Hook::is_awaited) && self.hooks.borrow().contains_key(&object.label()) {
                let error = Error::other(format!(
                    "the hook {} has not run again, since it was still there",
                    object.label()
                ));
                let error = error.with_advice("add before-hook-creation to its helm.sh/hook-delete-policy");
                self.pronounce(Verdict {
                    exit_code: FAILED,
                    ..Verdict::new(&object.label(), Instant::now(), Err(error))
                });
                return Err(Stop);
            }
            let applied = self.apply(object.manifest.clone()).await?;
            self.hooks.borrow_mut().insert(object.label(), applied.clone());
            self.reach([object]);
            for hook in applied.workloads().iter().filter(|_| is(Hook::is_awaited)) {
                let began = self.begin(hook);
                let outcome = self.options.limits.on(hook.succeeded_as_hook()).await;
                self.conclude(hook, began, outcome.map(|()| success(hook)))?;
            }
            self.await_goals(self.others(&applied).await?).await?;
        }
        for object in
            objects.iter().rev().filter(|it| it.hook.as_ref().is_some_and(Hook::is_deleted_on_success))
        {
            self.delete_hook(object).await?;
        }
        Ok(())
    }

    async fn delete_hook(&self, object: &Object) -> Result<(), Stop> {
        let applied = self.hooks.borrow_mut().remove(&object.label());
        // Helm never deletes a definition, since all its objects would go with it.
        for hook in applied.iter().flat_map(Applied::all).filter(|it| it.kind() != "CustomResourceDefinition")
        {
            self.ready.borrow_mut().retain(|(workload, _)| workload.to_string() != hook.to_string());
            self.step("apply", self.options.limits.on(hook.delete())).await?;
        }
        Ok(())
    }

    /// Helm does not wait for a hook such as a Deployment, so that is judged once the others have run.
    pub(super) async fn await_lasting_hooks(&self) -> Result<(), Stop> {
        let mut lasting: Vec<_> = self.hooks.borrow().values().flat_map(Applied::workloads).collect();
        let is_ready =
            |hook: &Workload| self.ready.borrow().iter().any(|(it, _)| it.to_string() == hook.to_string());
        lasting.retain(|hook| !matches!(hook.kind(), "Job" | "Pod") && !is_ready(hook));
        self.await_goals(lasting).await
    }
}
