//! From a file, a folder or a pattern to the files that it stands for.

use std::io;

use globset::GlobBuilder;

use crate::{Entry, Store};

/// Of one search.
const FILES: usize = 1_000_000;
/// Of folders. Only a loop of links goes deeper.
const DEPTH: usize = 32;

/// In order of path. A folder stands for all below it, and each part of a pattern may have `*`,
/// `?`, `[a-z]` and `{a,b}`. Names that start with `_` or `.` count only if they are spelt out.
pub fn find_files(store: &dyn Store, pattern: &str) -> io::Result<Vec<Entry>> {
    let (matches, mut files) = (expand(store, pattern)?, Vec::new());
    if matches.is_empty() {
        return Err(io::Error::new(io::ErrorKind::NotFound, "nothing has that name"));
    }
    matches.into_iter().try_for_each(|entry| gather(store, entry, 0, &mut files))?;
    files.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(files)
}

fn expand(store: &dyn Store, pattern: &str) -> io::Result<Vec<Entry>> {
    let is_pattern = |text: &str| text.contains(['*', '?', '[', '{']);
    match store.stat(pattern) {
        Ok(Some(literal)) => return Ok(vec![literal]),
        failed @ Err(_) if !is_pattern(pattern) => return failed.map(Vec::from_iter),
        _ if !is_pattern(pattern) => return Ok(Vec::new()),
        _ => {}
    }
    let (parent, last) = pattern.rsplit_once('/').expect("a path starts with a slash");
    if last.matches('}').count() > last.matches('{').count() && parent.contains('{') {
        return Err(io::Error::other("braces cannot hold a slash; give each path by itself"));
    }
    let glob = GlobBuilder::new(last).backslash_escape(true).build().map_err(io::Error::other)?;
    let (glob, mut matches) = (glob.compile_matcher(), Vec::new());
    let wanted = |name: &str| glob.is_match(name) && (!is_hidden(name) || is_hidden(last));
    let dirs = expand(store, if parent.is_empty() { "/" } else { parent })?;
    for dir in dirs.into_iter().filter(|it| it.is_dir) {
        matches.extend(store.list(&dir.path, &wanted)?);
    }
    Ok(matches)
}

fn gather(store: &dyn Store, entry: Entry, depth: usize, files: &mut Vec<Entry>) -> io::Result<()> {
    if files.len() == FILES || depth > DEPTH {
        return Err(io::Error::other(format!("it has over {FILES} files, or {DEPTH} levels")));
    } else if !entry.is_dir {
        files.push(entry);
        return Ok(());
    }
    let mut inside = store.list(&entry.path, &|name| !is_hidden(name))?.into_iter();
    inside.try_for_each(|entry| gather(store, entry, depth + 1, files))
}

fn is_hidden(name: &str) -> bool {
    name.starts_with(['_', '.'])
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::disk::Disk;

    #[test]
    fn folders_and_patterns_stand_for_their_visible_files() {
        let dir = tempfile::tempdir().unwrap();
        let top = dir.path().to_str().unwrap();
        for path in ["a/1", "a/_SUCCESS", "a/.crc", "a/deep/2", "b/1", "b/[x]", "_c/1"] {
            fs::create_dir_all(dir.path().join(path).parent().unwrap()).unwrap();
            fs::write(dir.path().join(path), "").unwrap();
        }
        std::os::unix::fs::symlink("nowhere", dir.path().join("a/.#lock")).unwrap();
        let find = |pattern| {
            let files =
                find_files(&Disk, &format!("{top}/{pattern}")).map_err(|it| it.to_string())?;
            Ok::<_, String>(
                Vec::from_iter(files.iter().map(|it| &it.path[top.len() + 1..])).join(" "),
            )
        };
        for (pattern, files) in [
            ("a", "a/1 a/deep/2"),
            ("*/1", "a/1 b/1"),
            ("{a,b}/[0-9]", "a/1 b/1"),
            ("b/[x]", "b/[x]"),
            ("_?", "_c/1"),
        ] {
            assert_eq!(find(pattern).unwrap(), files);
        }
        assert!(find("{a/1,b}").unwrap_err().contains("slash"));
        assert_eq!(find("*/3").unwrap_err(), "nothing has that name");
        std::os::unix::fs::symlink(".", dir.path().join("b/loop")).unwrap();
        assert!(find("b").unwrap_err().contains("levels"));
    }
}
