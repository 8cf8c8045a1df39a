//! The two auxiliary services beside a NodeManager: ContainerManagementProtocol, and the shuffle.

mod containers;
mod shuffle;

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use clew_agent::{HadoopSettings, Inside};
use clew_net::Audit;
use clew_proto::v1::NodeStatus;
use prost::Message;
use tokio::net::TcpListener;

pub(crate) use self::shuffle::key_file;
use crate::{
    Ids, ipc,
    wire::{NodeFacts, NodeId},
};

/// A node that runs these services has this label, with the gateway's port as its value.
pub const LABEL: &str = "hadoop";
pub(crate) const SHUFFLE: &str = "mapreduce_shuffle";
const DEFAULT_RACK: &str = "default";
const YARNS_DEFAULT_RACK: &str = "/default-rack";

/// Writes the file that tells containers about the node. The future serves both ports.
pub fn start(
    [gateway, shuffle]: [TcpListener; 2],
    inside: Inside,
    settings: HadoopSettings,
) -> io::Result<impl Future<Output = ()>> {
    let services =
        BTreeMap::from([(SHUFFLE.into(), u32::from(settings.shuffle_port).to_be_bytes().into())]);
    let node = Some(id(&inside.address.address, settings.gateway_port));
    let facts = NodeFacts { node, services: services.clone(), env: settings.env };
    let path = facts_file(&inside.dir);
    let home = path.parent().expect("it is in a folder");
    fs::create_dir_all(home)?;
    fs::set_permissions(home, Permissions::from_mode(0o711))?;
    let draft = tempfile::NamedTempFile::new_in(home)?;
    fs::write(&draft, facts.encode_to_vec())?;
    fs::set_permissions(&draft, Permissions::from_mode(0o644))?;
    draft.persist(&path)?;

    let (ids, audit) = (Ids::of(&inside.ca), Audit::open(home, ipc::AUDIT_BYTES));
    let router = shuffle::router(ids, inside.dir.clone(), settings.shuffle_port);
    let service = Arc::new(containers::Gateway::new(ids, inside, services));
    Ok(async {
        tokio::select! {
            never = ipc::serve(gateway, service, audit) => never,
            never = clew_net::serve_http(shuffle, router) => never,
        }
    })
}

pub(crate) fn facts_file(node_dir: &Path) -> PathBuf {
    node_dir.join("hadoop/node")
}

/// YARN's id of a node, which is the address of its gateway. None if it runs no gateway.
pub fn gateway_of(node: &NodeStatus) -> Option<NodeId> {
    Some(id(&node.address, node.labels.get(LABEL)?.parse().ok()?))
}

/// A port on the host whose agent is at `address`.
pub fn id(address: &str, port: u16) -> NodeId {
    NodeId { host: clew_proto::host_of(address).into(), port: port.into() }
}

pub(crate) fn yarn_rack(rack: &str) -> String {
    if rack == DEFAULT_RACK { YARNS_DEFAULT_RACK.into() } else { format!("/{rack}") }
}

/// A rack goes by the last part of its place in the network.
pub(crate) fn own_rack(path: &str) -> &str {
    if path == YARNS_DEFAULT_RACK { DEFAULT_RACK } else { path.rsplit('/').next().unwrap_or(path) }
}
