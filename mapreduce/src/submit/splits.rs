//! Cutting the input into splits, and saying where each is.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Result, bail, ensure};
use clew_proto::v1::NodeStatus;
use clew_storage::{Entry, Replica, Storage, Url, find_files};

use super::MAPS;
use crate::proto::{Piece, Source, Split, Splits};

/// For a store that has no blocks. Lines of such a split fit in the sort buffer.
const BLOCK_BYTES: u64 = 64 << 20;
/// What opening a file counts for when small ones are packed, so that very many still spread out.
const OPEN_BYTES: u64 = 256 << 10;
const PIECES_PER_SPLIT: usize = 1000;
/// Hadoop reads these, and as plain text they would give a wrong result.
const UNREADABLE: [&str; 6] = ["deflate", "lz4", "lzo", "snappy", "xz", "zip"];

/// How a file is compressed. It is then one split, whatever its size.
#[derive(Clone, Copy)]
pub enum Codec {
    Gzip,
    Bzip2,
    Zstd,
}

struct Planner<'a> {
    /// A node's name, by that and by the host in its address.
    names: BTreeMap<String, &'a str>,
    splits: Splits,
    /// How many splits ask for each node.
    load: BTreeMap<String, usize>,
    /// For each first choice of node, a split of small pieces that has room, and its weight.
    packing: BTreeMap<Option<String>, (usize, u64)>,
}

impl Codec {
    pub fn of(path: &str) -> Option<Self> {
        match extension(path)?.as_str() {
            "gz" => Some(Self::Gzip),
            "bz2" => Some(Self::Bzip2),
            "zst" => Some(Self::Zstd),
            _ => None,
        }
    }
}

fn extension(path: &str) -> Option<String> {
    Some(Path::new(path).extension()?.to_str()?.to_ascii_lowercase())
}

impl Source {
    /// It blocks.
    pub(crate) fn plan(&self, storage: &Storage, nodes: &[NodeStatus]) -> Result<Splits> {
        if let Some(maps) = self.maps.map(|maps| maps as usize) {
            check_maps(maps)?;
            return Ok(Splits { splits: vec![Split::default(); maps], ..Splits::default() });
        }
        let inputs = self.inputs.iter().map(|url| url.parse()).collect::<Result<Vec<_>, _>>()?;
        cut(storage, &inputs, [self.least_split_bytes, self.most_split_bytes], nodes)
    }
}

fn check_maps(maps: usize) -> Result<()> {
    ensure!(maps <= MAPS, "a job may have {MAPS} maps; choose a larger --split-size");
    Ok(())
}

fn cut(
    storage: &Storage,
    inputs: &[Url],
    [least, most]: [u64; 2],
    nodes: &[NodeStatus],
) -> Result<Splits> {
    let mut planner = Planner::new(nodes);
    for input in inputs {
        for file in storage.at("read", input, find_files)? {
            let url = input.with_path(file.path.clone());
            if let Some(kind) = extension(&file.path).filter(|it| UNREADABLE.contains(&it.as_str()))
            {
                bail!("{url} is a .{kind} file; clew reads plain text, .gz, .bz2 and .zst");
            }
            let blocks = storage.at("locate", &url, |store, path| store.blocks(path))?;
            let size = file.block_bytes.unwrap_or(BLOCK_BYTES).min(most).max(least).max(1);
            for piece in pieces(&url, &file, size) {
                let block = blocks[..blocks.partition_point(|it| it.offset <= piece.offset)].last();
                planner.add(piece, block.map_or(&[], |block| &block.replicas), size);
                check_maps(planner.splits.splits.len())?;
            }
        }
    }
    Ok(planner.splits)
}

/// As in Hadoop, the last may be a tenth larger, which saves a tiny one, and an empty file has one.
fn pieces(url: &Url, file: &Entry, size: u64) -> impl Iterator<Item = Piece> {
    let (url, file_bytes, mut next) = (url.to_string(), file.bytes, Some(0));
    let modified_ms = file.modified_ms;
    let size = if Codec::of(&url).is_some() { file_bytes } else { size };
    std::iter::from_fn(move || {
        let offset = next?;
        let rest = file_bytes - offset;
        let length = if rest > size.saturating_add(size / 10) { size } else { rest };
        next = (length < rest).then_some(offset + length);
        Some(Piece { url: url.clone(), offset, length, file_bytes, modified_ms })
    })
}

impl<'a> Planner<'a> {
    fn new(nodes: &'a [NodeStatus]) -> Self {
        let host =
            |node: &'a NodeStatus| clew_proto::host_of(&node.address).trim_matches(['[', ']']);
        let by_host =
            nodes.iter().map(|node| (host(node).to_ascii_lowercase(), node.name.as_str()));
        let by_name = nodes.iter().map(|node| (node.name.clone(), node.name.as_str()));
        let racks = nodes.iter().map(|node| (node.name.clone(), node.rack.clone())).collect();
        let splits = Splits { splits: Vec::new(), racks };
        Self {
            names: by_host.chain(by_name).collect(),
            splits,
            load: BTreeMap::new(),
            packing: BTreeMap::new(),
        }
    }

    fn add(&mut self, piece: Piece, replicas: &[Replica], size: u64) {
        let mut nodes = Vec::from_iter(replicas.iter().filter_map(|replica| self.node_of(replica)));
        nodes.sort_by_key(|node| (self.load.get(node).copied(), node.clone()));
        nodes.dedup();
        let rack = |replica: &Replica| match self.node_of(replica) {
            Some(node) => self.splits.racks[&node].clone(),
            None => replica.rack.clone(),
        };
        let racks: Vec<_> = replicas.iter().map(rack).collect();

        let weight = piece.length + OPEN_BYTES.min(size / 8);
        let choices = nodes.iter().cloned().map(Some).chain(nodes.is_empty().then_some(None));
        for choice in choices {
            let Some((at, held)) = self.packing.get_mut(&choice) else { continue };
            let split = &mut self.splits.splits[*at];
            if *held + weight <= size && split.pieces.len() < PIECES_PER_SPLIT {
                *held += weight;
                split.pieces.push(piece);
                split.nodes.retain(|node| nodes.contains(node));
                split.racks.retain(|rack| racks.contains(rack));
                return;
            }
        }
        if weight < size {
            self.packing.insert(nodes.first().cloned(), (self.splits.splits.len(), weight));
        }
        if let Some(first) = nodes.first() {
            *self.load.entry(first.clone()).or_default() += 1;
        }
        self.splits.splits.push(Split { pieces: vec![piece], nodes, racks });
    }

    /// The node on a DataNode's host, which may go by its full name, its short one or its address.
    fn node_of(&self, replica: &Replica) -> Option<String> {
        let host = replica.host.to_ascii_lowercase();
        let names = [&host, host.split('.').next().unwrap_or_default(), &replica.ip];
        names.into_iter().find_map(|name| self.names.get(name)).map(|name| name.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lengths(name: &str, bytes: u64, size: u64) -> Vec<u64> {
        let file =
            Entry { path: name.into(), is_dir: false, bytes, modified_ms: 0, block_bytes: None };
        pieces(&name.parse().unwrap(), &file, size).map(|piece| piece.length).collect()
    }

    #[test]
    fn the_last_piece_may_be_a_tenth_larger_and_a_compressed_file_is_whole() {
        assert_eq!(lengths("/a", 210, 100), [100, 110]);
        assert_eq!(lengths("/a", 211, 100), [100, 100, 11]);
        assert_eq!(lengths("/a", 0, 100), [0]);
        assert_eq!(lengths("/a.GZ", 211, 100), [211]);
    }

    #[test]
    fn small_pieces_are_packed_with_others_of_their_node_and_whole_ones_share_the_nodes() {
        let nodes = ["a", "b"].map(|name| NodeStatus {
            name: name.into(),
            rack: "r".into(),
            ..Default::default()
        });
        let mut planner = Planner::new(&nodes);
        let mut add = |length, hosts: &[&str]| {
            let replica = |host: &&str| Replica {
                host: host.to_string(),
                ip: "192.0.2.1".into(),
                rack: "far".into(),
            };
            planner.add(
                Piece { length, ..Piece::default() },
                &Vec::from_iter(hosts.iter().map(replica)),
                80,
            );
        };
        [
            (80, &["A.example", "b"][..]),
            (80, &["a", "b"]),
            (20, &["a"]),
            (20, &["c"]),
            (20, &["b", "a"]),
            (20, &["a"]),
        ]
        .into_iter()
        .for_each(|(length, hosts)| add(length, hosts));
        let shown =
            planner.splits.splits.iter().map(|it| {
                format!("{} {} {}", it.pieces.len(), it.nodes.concat(), it.racks.concat())
            });
        assert_eq!(Vec::from_iter(shown), ["1 ab rr", "1 ba rr", "2 a r", "1  far", "1 a r"]);
    }
}
