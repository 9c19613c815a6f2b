//! The steps for `--operator`.

use std::time::Instant;

use kindtest::{Error, Operator, Program, Result};

use super::judge::{Judge, Stop};
use crate::exit::FAILED;
use crate::verdict::Verdict;

const PORTS: [&str; 3] = ["PORT", "PORT_2", "PORT_3"];
const SUBJECT: &str = "the operator";

impl Judge<'_> {
    /// Call it before anything is applied, so that `--instead-of` can leave its workload out.
    pub(super) async fn name_operator(&self) -> Result<Option<Operator>, Stop> {
        let options = &self.options.operator;
        let named = match (&options.command, &options.instead_of) {
            (None, _) => return Ok(None),
            (_, Some(workload)) => self.namespace.operator_instead_of(workload),
            (Some(command), None) => {
                let program = command.split_whitespace().next().and_then(|it| it.rsplit('/').next());
                Ok(self.namespace.operator(program.unwrap_or_default()))
            }
        };
        self.step("--instead-of", async { named }).await.map(Some)
    }

    pub(super) async fn start_operator(&self, operator: Option<Operator>) -> Result<(), Stop> {
        let Some((operator, command)) = operator.zip(self.options.operator.command.as_ref()) else {
            return Ok(());
        };
        let start = async {
            let mut program = Program::new(["sh", "-c", command]);
            for name in PORTS {
                program = program.env(name, self.namespace.free_port()?.to_string());
            }
            self.options.limits.on(operator.start_program(program)).await.map(drop)
        };
        self.step(SUBJECT, start).await
    }

    /// `is_only_check` means that nothing else shows the operator to have done its work.
    pub(super) async fn judge_operator(&self, is_only_check: bool) -> Result<(), Stop> {
        let (quiet, began) = (self.options.operator.quiet_time, Instant::now());
        self.screen.track(SUBJECT);
        let settled = self.options.limits.allowing(quiet).on(self.namespace.settled_for(quiet)).await;
        let (has_changed_something, denials) = self.namespace.work_and_denials();
        let denials: Vec<_> = denials.iter().map(|it| format!("denied: {}", it.escape_debug())).collect();
        let outcome =
            settled.and_then(|()| match has_changed_something {
                _ if is_only_check && !denials.is_empty() => {
                    let error = Error::other(format!("the operator lacks rights; {}", denials.join("; ")));
                    Err(error.with_advice("grant them, or add --expect to show that it can do without"))
                }
                false if is_only_check => Err(Error::other("the operator has changed nothing")
                    .with_advice("give it an object to work on")),
                _ => Ok(format!("has settled after {:.1}s", began.elapsed().as_secs_f64())),
            });
        if outcome.is_ok() {
            for denial in &denials {
                self.screen.warning(SUBJECT, denial);
            }
        }
        let mut verdict = Verdict::new(SUBJECT, began, outcome);
        if verdict.outcome.as_ref().is_err_and(|it| it.kind() == kindtest::ErrorKind::Other) {
            verdict.exit_code = FAILED;
        }
        let has_passed = verdict.outcome.is_ok();
        self.pronounce(verdict);
        has_passed.then_some(()).ok_or(Stop)
    }
}
