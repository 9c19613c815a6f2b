//! A real PostgreSQL in a StatefulSet, as a user other than root.

mod image;

use image::{IMAGE, USER};
use kindtest::Result;
use kindtest::prelude::*;
use rstest::rstest;

const START: &str = r#"
    [ -e "$PGDATA/PG_VERSION" ] || { initdb --auth trust --no-sync && echo host all all all trust >>"$PGDATA/pg_hba.conf"; }
    exec postgres -h '*' -k '' "#;
const MIGRATION: &str = "create table orders (item text); insert into orders values ('tea')";

/// A namespace in a cluster that has the image.
async fn namespace() -> Result<TestNamespace> {
    image::build();
    let ns = TestNamespace::create().await?;
    ns.cluster().load_image(IMAGE).await?;
    Ok(ns)
}

fn server() -> StatefulSetBuilder {
    let server =
        StatefulSetBuilder::new("db").image(IMAGE).user(USER).shell(START).port(5432).claim("data", "/data");
    server
        .env("PGDATA", "/data/pg")
        .env("PGHOST", "127.0.0.1")
        .ready_when(["pg_isready"])
        .grace_period(Duration::from_mins(1))
}

/// A Job that runs a script once the server on that host answers.
fn client(name: &str, host: &str, script: &str) -> JobBuilder {
    JobBuilder::new(name)
        .image(IMAGE)
        .user(USER)
        .env("PGHOST", host)
        .init("wait", "until pg_isready; do sleep 1; done")
        .shell(script)
}

async fn sql(pod: &PodHandle, statement: &str) -> Result<String> {
    Ok(pod
        .exec(["psql", "--tuples-only", "--no-align", "--command", statement])
        .await?
        .success()?
        .stdout()
        .trim()
        .to_owned())
}

async fn with_one_order(ns: &TestNamespace) -> Result<StatefulSetHandle> {
    let db = ns.statefulsets().create(server()).await?;
    db.ready().await?;
    sql(&db.pod(0), MIGRATION).await?;
    Ok(db)
}

#[kindtest::test]
async fn the_application_starts_after_the_migration() -> Result {
    let ns = namespace().await?;
    let migrate = client("migrate", "db", &format!("psql --command \"{MIGRATION}\""));
    let shop = DeploymentBuilder::new("shop").image(IMAGE).user(USER).env("PGHOST", "db");
    let shop = shop.init("wait", "until psql --command 'table orders'; do sleep 1; done; sleep 1");
    ns.apply(
        Manifest::from(server()).and(migrate).and(shop.shell("psql --command 'table orders' && sleep 600")),
    )
    .await?
    .ready()
    .await?;

    let shop = ns.deployments().named("shop");
    assert!(shop.pods().first().await?.container_logs("main").await?.contains("tea"));
    shop.lifecycle().await?.expect_started_after(&ns.jobs().named("migrate").lifecycle().await?).map(drop)
}

#[kindtest::test]
async fn a_deleted_pod_shuts_down_cleanly_and_keeps_its_data() -> Result {
    let ns = namespace().await?;
    let db = with_one_order(&ns).await?;
    let first = db.pod(0);
    first.delete().await?;
    first.log_line("database system is shut down").await?;
    first.lifecycle().await?.expect_exit_codes([0])?;

    db.ready().await?;
    assert_eq!(sql(&db.pod(0), "table orders").await?, "tea");
    Ok(())
}

#[kindtest::test]
async fn it_recovers_from_a_crash() -> Result {
    let ns = namespace().await?;
    let db = with_one_order(&ns).await?;
    ns.kill_pod(&db.pod(0)).await?;
    db.pod(0).log_line("automatic recovery in progress").await?;

    db.ready().await?;
    assert_eq!(sql(&db.pod(0), "table orders").await?, "tea");
    db.lifecycle().await?.expect_exit_codes([137]).map(drop)
}

#[kindtest::test]
async fn a_rollout_changes_a_setting_and_keeps_the_data() -> Result {
    let ns = namespace().await?;
    let db = with_one_order(&ns).await?;
    ns.apply(server().shell(&format!("{START} -c max_connections=42"))).await?;
    db.rolled_out().await?;

    assert_eq!(sql(&db.pod(0), "show max_connections").await?, "42");
    assert_eq!(sql(&db.pod(0), "table orders").await?, "tea");
    db.lifecycle().await?.expect_exit_codes([0]).map(drop)
}

#[kindtest::test]
async fn a_backup_restores_a_server_that_has_lost_its_volume() -> Result {
    let ns = namespace().await?;
    let db = with_one_order(&ns).await?;
    let backup =
        client("backup", "db", "pg_dump --format custom --file /backup/dump").claim("backup", "/backup");
    let dump = ns.jobs().create_and_complete(backup).await?.read_file("/backup/dump").await?;
    db.delete_with([Dependent::Claims]).await?;

    let db = ns.statefulsets().create(server()).await?;
    db.ready().await?;
    db.pod(0).write_file("/data/dump", dump).await?;
    db.pod(0).exec(["pg_restore", "--exit-on-error", "--dbname", "postgres", "/data/dump"]).await?;
    assert_eq!(sql(&db.pod(0), "table orders").await?, "tea");
    Ok(())
}

#[rstest]
#[kindtest::test]
async fn each_test_has_a_database_on_one_shared_server(#[values("coffee", "cocoa")] item: &str) -> Result {
    let ns = namespace().await?;
    let shared = ns.shared("postgres", server()).await?;
    let db = shared.statefulsets().named("db").pod(0);
    db.exec(["createdb", ns.name()]).await?;

    let order = format!("psql --command \"create table orders as select '{item}'\"");
    ns.jobs()
        .create_and_complete(
            client("order", &format!("db.{}", shared.name()), &order).env("PGDATABASE", ns.name()),
        )
        .await?;
    let orders =
        db.exec(["psql", "--tuples-only", "--dbname", ns.name(), "--command", "table orders"]).await?;
    assert_eq!(orders.stdout().trim(), item);
    Ok(())
}
