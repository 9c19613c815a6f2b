//! Files in and out of pods and claims, and claims that any user can write to.

use kindtest::Result;
use support::objects::*;

#[rstest]
#[kindtest::test]
async fn a_file_goes_in_and_out_as_it_is(ns: TestNamespace) -> Result {
    let pod = ns.pods().create(PodBuilder::new("pod").shell(FOREVER)).await?;
    let every_byte: Vec<_> = (0..=255).cycle().take(3 << 20).collect();
    for (path, content) in [("/tmp/it's a $file; -n", &every_byte[..]), ("/tmp/empty", &[])] {
        pod.write_file(path, content).await?;
        assert!(pod.read_file(path).await? == content, "{path}");
    }
    assert_says(&pod.read_file("/absent").await.unwrap_err(), &["/absent", "in pod pod", "No such file"]);
    assert_says(&pod.write_file("/absent/file", "text").await.unwrap_err(), &["/absent/file", "in pod pod"]);
    Ok(())
}

#[rstest]
#[kindtest::test]
async fn a_file_is_read_from_a_finished_jobs_claim(ns: TestNamespace) -> Result {
    let job = JobBuilder::new("export").claim("out", "/out").user(999).restricted();
    let job = ns.jobs().create(job.shell("umask 077; echo 42 >/out/result; exit 1")).await?;
    assert_says(&job.read_file("/outside").await.unwrap_err(), &["/outside is in none of the claims"]);
    assert_eq!(job.read_file("/out/result").await?, b"42\n");
    assert_says(
        &job.read_file("/out/absent").await.unwrap_err(),
        &["could not read /out/absent of job export", "No such file"],
    );
    assert_eq!(support::pod_names(ns.cluster(), ns.name()).await.len(), 1);
    Ok(())
}

#[rstest]
#[kindtest::test]
async fn any_user_can_write_to_a_sub_path_of_a_claim(ns: TestNamespace) -> Result {
    let job = JobBuilder::new("write").claim("data", "/data").user(999).command(["touch", "/data/file"]);
    let mount = json!({"name": "data", "mountPath": "/data", "subPath": "db"});
    ns.jobs().create_and_complete(job.container(json!({"volumeMounts": [mount]}))).await.map(drop)
}

#[rstest]
#[kindtest::test]
async fn any_user_can_write_to_a_claim_in_the_simulating_cluster(sim: TestNamespace) -> Result {
    let db =
        StatefulSetBuilder::new("db").claim("data", "/data").user(999).ready_when(["touch", "/data/file"]);
    sim.shared("writable", db).await?.statefulsets().named("db").pod(0).write_file("/data/more", "text").await
}
