//! The configs that an enrolment writes.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::Path,
};

use anyhow::Result;
use toml::Value;

use super::{
    Host,
    site::{SOCKET, Site},
};
use crate::host::{NODE_DIR, RESOURCEMANAGER_DIR};

const WEB_PORT: u16 = 7480;

/// `shared` is the TOML of the tables that all ResourceManagers have alike.
pub fn write_resourcemanager(site: &Site, host: &Host, shared: &str) -> Result<()> {
    let (dir, credentials) = (site.path(RESOURCEMANAGER_DIR), site.resourcemanager_credentials());
    let (dir, credentials) = (quote(&dir), quote(&credentials));
    let listen = SocketAddr::new(host.listen, host.resourcemanager_port);
    let advertise = &host.resourcemanager;
    let loopback = Some(host.listen).filter(IpAddr::is_loopback);
    let web = SocketAddr::new(loopback.unwrap_or(Ipv4Addr::LOCALHOST.into()), WEB_PORT);
    let mut text = format!(
        r#"# This host's ResourceManager. After a change: sudo systemctl reload clew-resourcemanager
# Keep the tables, and the queue file, alike on all of a cluster's ResourceManagers.

dir = {dir}
credentials = {credentials}
listen = "{listen}"
# Where nodes and clients reach it.
advertise = "{advertise}"

# The web UI, for `clew ui`. Beyond loopback it needs web.cert and web.key.
web.listen = "{web}"

# Without a queue file, all apps share one queue.
#queues = "queues.toml"
"#
    );
    if !shared.contains("[access]") {
        text += r#"
# Root on a ResourceManager's host is an admin. So are these, while they are there.
#access.admins = ["operator"]
#access.admin_groups = ["sudo"]
"#;
    }
    if !shared.is_empty() {
        text = format!("{text}\n{shared}");
    }
    site.write_config("resourcemanager.toml", &text)
}

/// The node's own config, and that of its host's users.
pub fn write_node(site: &Site, host: &Host, resourcemanagers: &[String], ca: &str) -> Result<()> {
    let (dir, credentials) = (quote(&site.path(NODE_DIR)), quote(&site.node_credentials()));
    let (socket, resourcemanagers) =
        (quote(&site.path(SOCKET)), Value::from(resourcemanagers.to_vec()));
    let (listen, Host { name, node, .. }) = (SocketAddr::new(host.listen, host.node_port), host);
    let node = format!(
        r#"# This host's node. After a change: sudo systemctl reload clew-nodemanager

name = "{name}"
dir = {dir}
credentials = {credentials}
listen = "{listen}"
# Where masters and clients reach it.
advertise = "{node}"
# Where this host's users get their tokens.
socket = {socket}
# It learns of those that join later.
resourcemanagers = {resourcemanagers}

# What containers may have in all, if not the whole machine less a reserve.
#memory = "56G"
#cpus = 15
"#
    );
    site.write_config("nodemanager.toml", &node)?;
    let client = format!(
        "# How this host's users reach the cluster. It holds no secret: the agent says who they are.

agent = {socket}
resourcemanagers = {resourcemanagers}
ca = {}
",
        Value::from(ca)
    );
    site.write_config("client.toml", &client)
}

fn quote(path: &Path) -> Value {
    path.to_string_lossy().as_ref().into()
}
