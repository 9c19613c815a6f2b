use std::io::Read;

use kindtest::prelude::*;
use rstest::rstest;
use support::assert_says;

#[tokio::test]
async fn a_program_works_in_the_namespace_and_is_in_the_report() -> kindtest::Result {
    let (report, home) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let ns = TestNamespace::builder().report(When::Always).report_dir(&report).create().await?;
    let script = "kubectl create secret generic db --from-file=password=/dev/stdin && helm list && kubectl get secret db -o yaml";
    let output = ns.run(Program::new(["sh", "-c", script]).env("HOME", home.path()).stdin("hunter2")).await?;
    assert_says(&output.stdout(), &[&format!("namespace: {}", ns.name())]);
    assert_eq!(home.path().read_dir()?.count(), 0);

    let failing = Program::new(["sh", "-c", "echo hunter2 >&2; exit 3"]);
    assert_eq!(ns.run(failing.clone().unchecked()).await?.exit_code(), 3);
    assert_says(&ns.run(failing).await.unwrap_err(), &["exit code 3", "| [secret]"]);
    assert_says(&ns.run(["no-such-program"]).await.unwrap_err(), &["no-such-program is installed"]);

    let kubeconfig = ns.kubeconfig()?.to_owned();
    ns.close().await?;
    assert!(!kubeconfig.exists());
    assert_says(
        &std::fs::read_to_string(report.path().join("logs/program-001.log"))?,
        &["secret/db created", "password: [secret]"],
    );
    Ok(())
}

#[rstest]
#[tokio::test]
async fn cancelling_ends_a_program_and_its_children(ns: TestNamespace) -> kindtest::Result {
    let folder = tempfile::tempdir()?;
    ns.run(Program::new(["mkfifo", "pipe"]).current_dir(folder.path())).await?;
    let context = ns.context().child();
    let running = ns
        .run(Program::new(["sh", "-c", "(trap '' TERM; sleep 600) > pipe & wait"]).current_dir(folder.path()))
        .under(&context);
    // Opening returns once the child has started, and reading once it is dead.
    let reader = std::thread::spawn(move || {
        let mut pipe = std::fs::File::open(folder.path().join("pipe"))?;
        context.cancel();
        pipe.read_to_end(&mut Vec::new())
    });
    assert_eq!(running.await.unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!(reader.join().unwrap()?, 0);
    Ok(())
}
