//! The operator under test, as it is deployed.

use kindtest::Context;
use kindtest::patterns::Reaper;
use operators::Errand;

#[tokio::main(flavor = "current_thread")]
async fn main() -> kindtest::Result {
    let client = kindtest::patterns::client().await?;
    let namespace = client.default_namespace().to_owned();
    println!("reaping the Jobs of errands in {namespace}");
    Reaper::<Errand>::new(client, &namespace).run(&Context::new()).await;
    Ok(())
}
