//! Every release opens what earlier ones stored, and refuses what later ones did.

use clew_rm::records::{FORMAT, Key, Write};

use crate::site::{Site, app, assert_says, names, soon};

crate::on_each_store!(a_newer_store_is_refused_and_left_alone);

async fn a_newer_store_is_refused_and_left_alone(site: Site) {
    let newer = Write { key: Key::Cluster.to_string(), value: Some(vec![FORMAT + 1, 8, 1]) };
    site.write(vec![vec![newer], app(1, "kept")]).await;
    let run = clew_rm::run(site.config.clone(), || (), std::future::pending());
    let refusal = soon(run).await.unwrap_err();
    assert_says(&refusal, "it is in format 2; this release reads 1; run the release that wrote it");
    let records = site.read().await;
    assert_eq!((names(&records), records.cluster), (vec!["kept"], None));
}
