//! The directory that an app's containers share on this node.

use std::{
    fs::{self, DirBuilder, Permissions},
    os::unix::fs::{DirBuilderExt, PermissionsExt, chown},
    path::{Path, PathBuf},
    thread,
};

use clew_proto::AppId;
use nix::unistd::getegid;

use crate::{
    error::{Context, Result, warn_if_failed},
    identity::User,
    layout,
    node::Node,
    workdir,
};

/// It is the user's, and the NodeManager may read it. Containers may race here, to the same end.
pub fn prepare(node: &Node, app: AppId, user: User) -> Result<PathBuf> {
    let path = layout::app_dir(&node.dir, app);
    let readers = node.keeper.ids().map_or(getegid().as_raw(), |(_, gid)| gid);
    // Only we can change the parent, so the path leads through no link of the user's.
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&path).and_then(|()| {
        // Where we share our group with ordinary users, we read as the owner or as root.
        let mode = if node.keeper.ids().is_some() { 0o2750 } else { 0o700 };
        chown(&path, user.ids().map(|(uid, _)| uid), Some(readers))?;
        fs::set_permissions(&path, Permissions::from_mode(mode))
    });
    made.cannot_at("make the app's directory", &path).map(|()| path)
}

/// The apps that have one.
pub fn list(node_dir: &Path) -> Vec<u64> {
    let entries = fs::read_dir(layout::work(node_dir)).into_iter().flatten().flatten();
    entries.filter_map(|it| Some(layout::parse_app_dir(it.file_name().to_str()?)?.0)).collect()
}

/// On a thread of its own, as the tree may be large.
pub fn remove(node_dir: &Path, app: AppId) {
    let path = layout::app_dir(node_dir, app);
    let started = thread::Builder::new().spawn(move || warn_if_failed(workdir::remove(&path)));
    warn_if_failed(started.map(drop).cannot("start a thread"));
}
