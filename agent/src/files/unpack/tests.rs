use std::{io::Write, os::unix::fs::MetadataExt};

use clew_config::Size;
use tempfile::TempDir;
use zip::write::SimpleFileOptions;

use super::*;
use crate::files::store::remove_tree;

/// A kind, a name, and the content or the link's target.
type Member<'a> = (EntryType, &'a str, &'a str);

const FILE: EntryType = EntryType::Regular;
const DIR: EntryType = EntryType::Directory;
const SYMLINK: EntryType = EntryType::Symlink;
const LINK: EntryType = EntryType::Link;

/// Holds the root, and beside it `outside/secret`, which no archive may reach.
struct Site {
    dir: TempDir,
    settings: CacheSettings,
}

impl Site {
    fn new() -> Self {
        let site = Self { dir: TempDir::new().unwrap(), settings: CacheSettings::default() };
        fs::create_dir(site.path("outside")).unwrap();
        fs::write(site.path("outside/secret"), "secret").unwrap();
        site
    }

    fn path(&self, relative: &str) -> String {
        self.dir.path().join(relative).to_str().unwrap().to_owned()
    }

    fn unpack(&self, archive: &[u8]) -> Result<u64, Fault> {
        let (path, root) = (self.path("archive"), PathBuf::from(self.path("root")));
        fs::write(&path, archive).unwrap();
        remove_tree(&root).unwrap();
        let result = unpack(File::open(path).unwrap(), &root, &self.settings);
        assert_eq!(fs::read_dir(self.dir.path()).unwrap().count(), 3);
        assert_eq!(fs::read_dir(self.path("outside")).unwrap().count(), 1);
        assert_eq!(fs::read(self.path("outside/secret")).unwrap(), b"secret");
        assert_eq!(fs::metadata(self.path("outside/secret")).unwrap().nlink(), 1);
        result
    }

    fn refusal(&self, archive: &[u8]) -> String {
        match self.unpack(archive) {
            Err(Fault::File(why)) => why,
            other => panic!("the archive was not blamed: {other:?}"),
        }
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        remove_tree(self.dir.path()).unwrap();
    }
}

/// Names go in as they are, by GNU's long names, since the builder would refuse the bad ones.
fn tar(members: &[Member<'_>]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    let mut append = |kind, data: &str| {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(data.len() as u64);
        header.set_mode(0o6777);
        header.set_mtime(1_000_000);
        header.set_cksum();
        builder.append(&header, data.as_bytes()).unwrap();
    };
    for &(kind, name, data) in members {
        append(EntryType::GNULongName, name);
        if matches!(kind, SYMLINK | LINK) {
            append(EntryType::GNULongLink, data);
        }
        append(kind, if kind == FILE { data } else { "" });
    }
    builder.into_inner().unwrap()
}

fn zip(members: &[Member<'_>]) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(io::Cursor::new(Vec::new()));
    let options = SimpleFileOptions::default().unix_permissions(0o777);
    for &(kind, name, data) in members {
        match kind {
            DIR => writer.add_directory(name, options).unwrap(),
            SYMLINK => writer.add_symlink(name, data, options).unwrap(),
            _ => {
                writer.start_file(name, options).unwrap();
                writer.write_all(data.as_bytes()).unwrap();
            }
        }
    }
    writer.finish().unwrap().into_inner()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn every_format(members: &[Member<'_>]) -> [Vec<u8>; 4] {
    let plain = tar(members);
    let (front, back) = plain.split_at(700);
    let zstd = zstd::encode_all(&plain[..], 1).unwrap();
    [[gzip(front), gzip(back)].concat(), zstd, zip(members), plain]
}

#[test]
fn every_format_unpacks_read_only_and_keeps_harmless_links() {
    let site = Site::new();
    let members = [
        (DIR, "./empty/", ""),
        (FILE, "venv/bin/tool", "#!/bin/sh"),
        (SYMLINK, "venv/bin/python", "/usr/bin/python3"),
        (SYMLINK, "venv/bin/up", "../.."),
    ];
    for archive in every_format(&members) {
        assert_eq!(site.unpack(&archive), Ok(9));
        assert_eq!(fs::read(site.path("root/venv/bin/tool")).unwrap(), b"#!/bin/sh");
        for name in ["root", "root/empty", "root/venv", "root/venv/bin/tool"] {
            assert_eq!(fs::metadata(site.path(name)).unwrap().mode() & 0o7777, 0o555, "{name}");
        }
        let python = fs::read_link(site.path("root/venv/bin/python")).unwrap();
        assert_eq!(python, Path::new("/usr/bin/python3"));
    }
}

#[test]
fn a_tar_keeps_dates_inner_hard_links_and_the_last_file_of_a_name() {
    let site = Site::new();
    let members = [(FILE, "a", "old"), (FILE, "a", "new"), (LINK, "a", "a"), (LINK, "d/b", "./a")];
    site.unpack(&tar(&members)).unwrap();
    assert_eq!(fs::read(site.path("root/d/b")).unwrap(), b"new");
    assert_eq!(fs::metadata(site.path("root/a")).unwrap().mtime(), 1_000_000);
}

#[test]
fn an_entry_that_leads_outside_fails_by_name() {
    let site = Site::new();
    let (outside, absolute) = (site.path("outside"), site.path("outside/new"));
    let cases: [(&[Member<'_>], &str); 7] = [
        (&[(FILE, "../outside/new", "x")], "holds \"..\""),
        (&[(DIR, "a/../../outside/new/", "")], "holds \"..\""),
        (&[(FILE, &absolute, "x")], "is absolute"),
        (&[(SYMLINK, "out", &outside), (FILE, "out/secret", "x")], "through the link \"out\""),
        (&[(SYMLINK, "a/up", "../.."), (FILE, "a/up/outside/new", "x")], "through the link"),
        (&[(SYMLINK, "out", &outside), (DIR, "out/", "")], "through the link"),
        (&[(SYMLINK, "s", "../outside/secret"), (FILE, "./s", "x")], "through a link"),
    ];
    for (members, why) in cases {
        for archive in every_format(members) {
            let (refusal, name) = (site.refusal(&archive), members.last().unwrap().1);
            assert!(refusal.contains(&format!("{name:?}")) && refusal.contains(why), "{refusal}");
        }
    }
}

#[test]
fn hard_links_out_and_devices_fail_by_name() {
    let site = Site::new();
    let (outside, secret) = (site.path("outside"), site.path("outside/secret"));
    for last in [
        (LINK, "bad", "../outside/secret"),
        (LINK, "bad", &secret),
        (LINK, "bad", "out/secret"),
        (LINK, "bad", "missing"),
        (LINK, "bad", "d"),
        (EntryType::Char, "bad", ""),
        (EntryType::Block, "bad", ""),
        (EntryType::Fifo, "bad", ""),
    ] {
        let refusal = site.refusal(&tar(&[(DIR, "d", ""), (SYMLINK, "out", &outside), last]));
        assert!(refusal.starts_with("cannot unpack entry \"bad\""), "{last:?}: {refusal}");
    }
}

#[test]
fn an_archive_over_a_limit_is_refused() {
    let mut site = Site::new();
    (site.settings.archive_size, site.settings.archive_entries) = (Size(1000), 3);
    let (half, deep, long) = ("x".repeat(501), "d/".repeat(DEPTH) + "f", "x".repeat(300));
    let cases: [(&[Member<'_>], &str); 4] = [
        (&[(FILE, "a", &half), (FILE, "b", &half)], "unpacks to more than 1000 B"),
        (&[(FILE, "a/b/c/d", "")], "more than 3 entries"),
        (&[(FILE, &deep, "")], "more than 64 deep"),
        (&[(FILE, &long, "")], "too long"),
    ];
    for (members, why) in cases {
        for archive in every_format(members) {
            assert!(site.refusal(&archive).contains(why), "{}", site.refusal(&archive));
        }
    }
    let endless_name = gzip(&tar(&[(FILE, &"x".repeat(2 << 20), "")]));
    assert!(site.refusal(&endless_name).contains("headers are too large"));
}

#[test]
fn a_damaged_archive_is_the_files_fault() {
    let site = Site::new();
    assert!(site.refusal(&b"no archive\n".repeat(100)).contains("cannot be read as"));
    assert!(site.refusal(b"").contains("cannot be read as"));
    let content: String = (0..5000).map(|number| number.to_string()).collect();
    for archive in every_format(&[(FILE, "a", &content)]) {
        site.refusal(&archive[..archive.len() / 2]);
    }
}
