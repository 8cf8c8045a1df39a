//! Local resources. Each is fetched once for all of an app's containers on a node.

use std::{
    collections::BTreeMap,
    fs::{self, File, Permissions},
    io::{self, BufReader},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use clew_storage::{Access, Entry, Scheme, Storage, Store, Url};
use prost::Message;
use regex::bytes::Regex;

use crate::wire::{self, LocalResource, local_resource::Kind};

const ARCHIVES: [&str; 5] = [".jar", ".zip", ".tar", ".tar.gz", ".tgz"];
/// Of a folder that is copied whole. A link can lead back up.
const DEPTH: usize = 32;
const BUFFER_BYTES: usize = 1 << 18;

/// Links each resource into the current directory. `conf` says how to reach HDFS.
pub fn localize(
    resources: &BTreeMap<String, LocalResource>,
    app_dir: &Path,
    conf: &Path,
) -> Result<()> {
    let (cache, storage) =
        (app_dir.join("filecache"), Storage::new(Access::from_hadoop_conf(Some(conf))?));
    fs::create_dir_all(&cache)?;
    // The NodeManager may look into the app's directory, and has no business here.
    fs::set_permissions(&cache, Permissions::from_mode(0o700))?;
    for (name, resource) in resources {
        let linked = cached(&storage, resource, &cache).and_then(|path| link(name, &path));
        linked.with_context(|| format!("cannot localize {name:?}"))?;
    }
    Ok(())
}

fn cached(storage: &Storage, resource: &LocalResource, cache: &Path) -> Result<PathBuf> {
    let wire::Url { scheme, host, port, path } = resource.url.clone().unwrap_or_default();
    let port = if port > 0 { format!(":{port}") } else { String::new() };
    let scheme = if scheme.is_empty() { "file" } else { &scheme };
    let url: Url = format!("{scheme}://{host}{port}{path}").parse()?;
    let entry = cache.join(&clew_net::sha256(&resource.encode_to_vec())[..32]);
    // The kernel drops the lock of a container that dies, and the next one starts over.
    let lock = File::create(entry.with_extension("lock"))?;
    lock.lock()?;
    if !entry.exists() {
        let draft = entry.with_extension("draft");
        clew_agent::remove_tree(&draft)?;
        fs::create_dir(&draft)?;
        fetch(storage, resource, &url, &draft)?;
        fs::rename(draft, &entry)?;
    }
    Ok(entry.join(url.name()))
}

/// Puts the resource in `dir` under its own name, unpacked if it is an archive.
fn fetch(storage: &Storage, resource: &LocalResource, url: &Url, dir: &Path) -> Result<()> {
    let (target, name) = (dir.join(url.name()), url.name().to_lowercase());
    let found = storage.at("read", url, |store, path| store.stat(path))?;
    let found = found.with_context(|| format!("{url} does not exist"))?;
    // Old JDKs give a local file's time in whole seconds.
    let times = [found.modified_ms, found.modified_ms / 1000 * 1000];
    ensure!(
        times.contains(&(resource.modified as u64)) || (found.is_dir && url.scheme == Scheme::S3),
        "{url} has changed since the app was submitted"
    );
    let packed = resource.kind() != Kind::File && ARCHIVES.iter().any(|it| name.ends_with(it));
    if found.is_dir || !packed {
        return Ok(storage.at("read", url, |store, _| copy(store, &found, &target, DEPTH))?);
    }
    let download = dir.join(format!(".{}", url.name()));
    // Of such a jar, YARN unpacks the entries that match and keeps the jar among them.
    let filtered = resource.kind() == Kind::Pattern && name.ends_with(".jar");
    let in_place = url.scheme == Scheme::File && !filtered;
    if !in_place {
        storage.at("read", url, |store, _| copy(store, &found, &download, 0))?;
    }
    let pattern = Some(&*resource.pattern).filter(|it| filtered && !it.is_empty());
    let pattern = pattern.map(|it| Regex::new(&format!("^(?:{it})$"))).transpose()?;
    let archive = File::open(if in_place { Path::new(&url.path) } else { &download })?;
    clew_agent::unpack_some(archive, &target, &|name| {
        pattern.as_ref().is_none_or(|it| it.is_match(name))
    })?;
    if filtered {
        fs::set_permissions(&target, Permissions::from_mode(0o700))?;
        fs::rename(download, target.join(url.name()))?;
    } else if !in_place {
        fs::remove_file(download)?;
    }
    Ok(make_runnable(&target)?)
}

fn copy(store: &dyn Store, source: &Entry, target: &Path, depth: usize) -> io::Result<()> {
    if source.is_dir {
        let depth =
            depth.checked_sub(1).ok_or_else(|| io::Error::other("its folders are too deep"))?;
        fs::create_dir(target)?;
        for entry in store.list(&source.path, &|name| !name.ends_with(".crc"))? {
            copy(store, &entry, &target.join(entry.name()), depth)?;
        }
        return Ok(());
    }
    let mut file = File::create_new(target)?;
    if source.bytes > 0 {
        io::copy(
            &mut BufReader::with_capacity(BUFFER_BYTES, store.read(&source.path, 0)?),
            &mut file,
        )?;
    }
    file.set_permissions(Permissions::from_mode(0o500))
}

/// YARN makes every file executable, and Java's zip files have no modes.
fn make_runnable(path: &Path) -> io::Result<()> {
    let kind = path.symlink_metadata()?.file_type();
    if kind.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| make_runnable(&entry?.path()))?;
    }
    if kind.is_symlink() {
        Ok(())
    } else {
        fs::set_permissions(path, Permissions::from_mode(0o500))
    }
}

/// Links `name` to `target`. A name that ends in `*` stands for each entry of the target.
fn link(name: &str, target: &Path) -> Result<()> {
    let name = Path::new(name);
    let inside =
        name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(inside && name.file_name().is_some(), "its name is not a path in the work directory");
    if name.ends_with("*") {
        let mut entries = fs::read_dir(target)?;
        return Ok(entries
            .try_for_each(|entry| entry.and_then(|it| symlink(it.path(), it.file_name())))?);
    }
    fs::create_dir_all(Path::new(".").join(name).parent().unwrap_or(name))?;
    Ok(symlink(target, name)?)
}
