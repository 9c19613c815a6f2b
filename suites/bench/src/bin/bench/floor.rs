//! What Kubernetes itself needs: a bare watch on every Job, from its creation to its verdict.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Instant;

use futures::StreamExt;
use k8s_openapi::api::batch::v1::Job;
use kindtest::{Cluster, Context};
use kube::ResourceExt;
use kube::runtime::watcher::{self, Event};

type Times = HashMap<String, (Instant, Option<f64>)>;

pub struct Floor {
    times: Arc<Mutex<Times>>,
    stop: Context,
}

impl Floor {
    pub fn watch(cluster: &Cluster) -> Self {
        let floor = Self { times: Arc::default(), stop: Context::new() };
        let (cluster, times, stop, (open, is_open)) =
            (cluster.clone(), floor.times.clone(), floor.stop.clone(), mpsc::channel());
        let watch = async move {
            let mut events = watcher::watcher(
                kube::Api::<Job>::all(cluster.client().unwrap()),
                watcher::Config::default(),
            )
            .boxed();
            while let Some(event) = events.next().await {
                match event.unwrap() {
                    Event::InitDone => open.send(()).unwrap(),
                    Event::Apply(job) => {
                        let mut times = times.lock().unwrap();
                        let (created, took) =
                            times.entry(job.namespace().unwrap()).or_insert((Instant::now(), None));
                        let conditions = job.status.and_then(|status| status.conditions).unwrap_or_default();
                        if conditions.iter().any(|it| it.type_ == "Complete" || it.type_ == "FailureTarget") {
                            took.get_or_insert(created.elapsed().as_secs_f64());
                        }
                    }
                    _ => {}
                }
            }
        };
        std::thread::spawn(move || drop(crate::block_on(stop.run("the floor", watch))));
        is_open.recv().unwrap();
        floor
    }

    /// Of the one Job in that namespace.
    pub fn of(&self, namespace: &str) -> f64 {
        self.times.lock().unwrap()[namespace].1.unwrap()
    }
}

impl Drop for Floor {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}
