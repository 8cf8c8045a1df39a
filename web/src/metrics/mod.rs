//! `/metrics` for Prometheus, in its text format. No label names a user, an app or a node, so the
//! number of series does not grow with the work.

mod manager;
mod node;

use std::{
    collections::BTreeMap,
    fmt::{Display, Write},
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{Router, http::header::CONTENT_TYPE, routing::get};
use clew_proto::{
    VERSION,
    v1::{Exit, NodeCensus, Resources},
};
use clew_rm::Inside;
use procfs::{WithCurrentSystemInfo, process::Process};
use tokio::{net::TcpListener, sync::Mutex};

/// An answer is repeated for this long, so that no number of requests can load the daemon's core.
const FRESH: Duration = Duration::from_secs(1);

/// Serves a ResourceManager's metrics until the future is dropped.
pub async fn serve_resourcemanager(listener: TcpListener, inside: Inside) -> ! {
    let client = crate::own_client(&inside, "metrics");
    serve(listener, move || manager::read(inside.clone(), client.clone())).await
}

/// Serves a NodeManager's metrics until the future is dropped.
pub async fn serve_node<F>(
    listener: TcpListener,
    census: impl Fn() -> F + Send + Sync + 'static,
) -> !
where
    F: Future<Output = NodeCensus> + Send + 'static,
{
    serve(listener, move || {
        let census = census();
        async { node::describe(&census.await) }
    })
    .await
}

async fn serve<F>(listener: TcpListener, read: impl Fn() -> F + Send + Sync + 'static) -> !
where
    F: Future<Output = Metrics> + Send,
{
    let shared = Arc::new((read, Mutex::new((Instant::now(), String::new()))));
    let answer = move || async move {
        let (read, last) = &*shared;
        let mut last = last.lock().await;
        if last.0 <= Instant::now() {
            let text = read().await.with_process().0;
            *last = (Instant::now() + FRESH, text);
        }
        ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], last.1.clone())
    };
    clew_net::serve_http(listener, Router::new().route("/metrics", get(answer))).await
}

#[derive(Default)]
struct Metrics(String);

impl Metrics {
    /// A name that ends in `_total` is a counter's, and any other a gauge's.
    fn family<V: Display>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (String, V)>,
    ) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
        for (labels, value) in series {
            _ = writeln!(self.0, "{name}{labels} {value}");
        }
    }

    fn one(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, help, [(String::new(), value)]);
    }

    /// A series for each of `values`, so that one is there, at 0, before the first event.
    fn counts(
        &mut self,
        name: &str,
        help: &str,
        (label, values): (&str, &[&str]),
        counts: &BTreeMap<String, u64>,
    ) {
        let series = |&value: &&str| (labels(&[(label, value)]), counts.get(value).unwrap_or(&0));
        self.family(name, help, values.iter().map(series));
    }

    fn exits(&mut self, name: &str, help: &str, counts: &BTreeMap<String, u64>) {
        self.counts(name, help, ("how", &Exit::LABELS), counts);
    }

    /// A family for memory and one for CPUs, with a series for each set of labels.
    fn resources(&mut self, prefix: &str, help: &str, amounts: &[(String, &Option<Resources>)]) {
        let series = |read: fn(&Resources) -> f64| {
            amounts.iter().map(move |(labels, it)| (labels.clone(), it.as_ref().map_or(0.0, read)))
        };
        self.family(&format!("{prefix}_memory_bytes"), help, series(|it| it.memory_bytes() as f64));
        self.family(&format!("{prefix}_cpus"), help, series(|it| it.cpu_millis as f64 / 1000.0));
    }

    fn capacity(&mut self, prefix: &str, all: &Option<Resources>, granted: &Option<Resources>) {
        let amounts = [("capacity", all), ("granted", granted)];
        let amounts = amounts.map(|(kind, amount)| (labels(&[("kind", kind)]), amount));
        self.resources(
            prefix,
            "What containers may have in all, and what they are granted.",
            &amounts,
        );
    }

    fn with_process(mut self) -> Self {
        self.family("clew_build_info", "The release.", [(labels(&[("version", VERSION)]), 1)]);
        let Ok(process) = Process::myself() else { return self };
        if let Ok(stat) = process.stat() {
            let seconds = (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64;
            self.one("process_cpu_seconds_total", "The daemon's CPU time.", seconds);
            self.one(
                "process_resident_memory_bytes",
                "The daemon's memory.",
                stat.rss_bytes().get(),
            );
        }
        if let Ok(open) = process.fd_count() {
            self.one("process_open_fds", "The daemon's open files.", open);
        }
        self
    }
}

fn labels(pairs: &[(&str, &str)]) -> String {
    let escape = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let pairs = pairs.iter().map(|(name, value)| format!("{name}=\"{}\"", escape(value)));
    format!("{{{}}}", pairs.collect::<Vec<_>>().join(","))
}
