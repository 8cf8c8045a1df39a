//! The config folder and the token file that point Hadoop's clients at a cluster.

use std::{
    fs::{self, DirBuilder},
    net::ToSocketAddrs,
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use anyhow::{Context, Result};
use clew_net::write_private;
use clew_proto::v1::Ticket;
use hadoop_native::security::user::{Credentials, SerializedFormat};
use quick_xml::escape::escape;

use crate::tokens;

/// The variables by which Hadoop's clients find the folder and the file.
pub const CONF_DIR: &str = "HADOOP_CONF_DIR";
pub const TOKEN_FILE: &str = "HADOOP_TOKEN_FILE_LOCATION";
/// clew's properties stand between these, so that the next run can replace them.
const MARKS: [&str; 2] = ["<!-- clew sets these -->", "<!-- clew sets no more -->\n"];

type Properties = Vec<(String, String)>;

/// Fills `dir` with the files of `base`, which may be `dir` itself, and adds clew's properties.
pub fn write(base: Option<&Path>, dir: &Path, gateways: &[String]) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(dir);
    made.with_context(|| format!("cannot make {}", dir.display()))?;
    if let Some(base) = base {
        copy(base, dir).with_context(|| format!("cannot copy {CONF_DIR}, {}", base.display()))?;
    }
    let own = |pairs: &[(&str, &str)]| pairs.iter().map(|&(a, b)| (a.into(), b.into())).collect();
    let core = own(&[("hadoop.rpc.protection", "privacy")]);
    // An empty value would be passed over. With no address, a client asks no history server.
    let mapred = own(&[
        ("mapreduce.framework.name", "yarn"),
        ("mapreduce.jobhistory.address", "${env.CLEW_JOBHISTORY:-}"),
        ("yarn.app.mapreduce.am.scheduler.heartbeat.interval-ms", "100"),
    ]);
    for (name, properties) in [("core", core), ("yarn", yarn(gateways)), ("mapred", mapred)] {
        let path = dir.join(format!("{name}-site.xml"));
        let amend = || {
            let old =
                if path.exists() { fs::read_to_string(&path)? } else { "<configuration/>".into() };
            anyhow::Ok(write_private(&path, with(&old, &properties)?.as_bytes())?)
        };
        amend().with_context(|| format!("cannot add to {}", path.display()))?;
    }
    Ok(())
}

pub fn write_token(path: &Path, ticket: &Ticket) -> Result<()> {
    // A client looks for the address that it dials, as a number or by name.
    let resolved = ticket.gateways.iter().flat_map(|it| it.to_socket_addrs().into_iter().flatten());
    let addresses = resolved.map(|it| it.to_string()).chain(ticket.gateways.iter().cloned());
    let (service, mut file) = (Vec::from_iter(addresses).join(","), Credentials::new());
    file.add_token("clew", tokens::for_user(ticket, &service));
    let written = write_private(path, &file.to_bytes(SerializedFormat::Writable));
    written.with_context(|| format!("cannot write {}", path.display()))
}

fn copy(base: &Path, dir: &Path) -> std::io::Result<()> {
    for entry in Vec::from_iter(fs::read_dir(base)?) {
        let entry = entry?;
        // A site's folder also holds what only its daemons may read.
        if let Ok(content) = fs::read(entry.path()) {
            write_private(&dir.join(entry.file_name()), &content)?;
        }
    }
    Ok(())
}

fn yarn(gateways: &[String]) -> Properties {
    let ids = Vec::from_iter((1..=gateways.len()).map(|n| format!("rm{n}")));
    let mut properties = vec![
        ("ha.enabled".to_owned(), (gateways.len() > 1).to_string()),
        // YARN's default is 30 s, for a failover that here takes milliseconds.
        ("connect.retry-interval.ms".to_owned(), "200".to_owned()),
    ];
    if gateways.len() > 1 {
        properties.push(("ha.rm-ids".to_owned(), ids.join(",")));
    }
    for (id, gateway) in ids.iter().zip(gateways) {
        let suffix = if gateways.len() > 1 { format!(".{id}") } else { String::new() };
        // Spark's UI admits only the hosts in `webapp.address`, as its proxies.
        let keys = ["address", "scheduler.address", "webapp.address"];
        properties.extend(keys.map(|key| (format!("{key}{suffix}"), gateway.clone())));
    }
    let named =
        properties.into_iter().map(|(key, value)| (format!("yarn.resourcemanager.{key}"), value));
    named.chain([("yarn.timeline-service.enabled".into(), "false".into())]).collect()
}

/// Adds the properties at the end, where they replace any earlier ones of their names.
fn with(xml: &str, properties: &Properties) -> Result<String> {
    let earlier = xml.split_once(MARKS[0]).zip(xml.split_once(MARKS[1]));
    let xml = earlier.map_or(xml.into(), |((before, _), (_, after))| [before, after].concat());
    let xml = xml.replace("<configuration/>", "<configuration>\n</configuration>\n");
    let (before, after) =
        xml.rsplit_once("</configuration>").context("it has no </configuration>")?;
    let property = |(name, value): &(String, String)| {
        format!(
            "<property><name>{name}</name><value>{}</value></property>\n",
            escape(value.as_str())
        )
    };
    let added: String = properties.iter().map(property).collect();
    Ok(format!("{before}{}\n{added}{}</configuration>{after}", MARKS[0], MARKS[1]))
}

#[test]
fn a_sites_own_settings_stay_and_clews_are_replaced() {
    let (base, own) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let theirs = "\u{feff}<configuration>\r\n<property><name>a</name></property>\r\n";
    fs::write(base.path().join("yarn-site.xml"), format!("{theirs}</configuration>\r\n")).unwrap();
    write(Some(base.path()), own.path(), &["old:1".into()]).unwrap();
    write(Some(own.path()), own.path(), &["a:1".into(), "b:1".into()]).unwrap();
    let yarn = fs::read_to_string(own.path().join("yarn-site.xml")).unwrap();
    assert!(yarn.starts_with(theirs) && yarn.ends_with("</configuration>\r\n"));
    assert!(yarn.contains("scheduler.address.rm2</name><value>b:1<") && !yarn.contains("old:1"));
}
