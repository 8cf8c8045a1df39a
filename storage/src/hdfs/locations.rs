//! Where a file's blocks are, which the HDFS client keeps to itself. It takes one call of our own.

use std::io;

use hadoop_native::{
    config::Configuration,
    rpc::{RpcConnection, RpcConnectionSettings},
};
use prost::Message;
use tokio::sync::Mutex;

use super::NO_CONFIG;
use crate::{Access, Block, RUNTIME, Replica};

pub struct Locator {
    namenodes: Vec<String>,
    user: Option<String>,
    /// To the NameNode that last answered.
    connection: Mutex<Option<RpcConnection<()>>>,
}

// The fields that we need of `ClientNamenodeProtocol.proto` and `hdfs.proto`.

#[derive(Message)]
struct Request {
    #[prost(string, required, tag = 1)]
    path: String,
    #[prost(uint64, required, tag = 2)]
    offset: u64,
    #[prost(uint64, required, tag = 3)]
    length: u64,
}

#[derive(Message)]
struct Response {
    #[prost(message, required, tag = 1)]
    locations: LocatedBlocks,
}

#[derive(Message)]
struct LocatedBlocks {
    #[prost(message, repeated, tag = 2)]
    blocks: Vec<LocatedBlock>,
}

#[derive(Message)]
struct LocatedBlock {
    #[prost(uint64, required, tag = 2)]
    offset: u64,
    #[prost(message, repeated, tag = 3)]
    datanodes: Vec<Datanode>,
}

#[derive(Message)]
struct Datanode {
    #[prost(message, required, tag = 1)]
    id: DatanodeId,
    #[prost(string, tag = 8)]
    location: String,
}

#[derive(Message)]
struct DatanodeId {
    #[prost(string, tag = 1)]
    ip: String,
    #[prost(string, tag = 2)]
    host: String,
}

impl Locator {
    pub fn new(authority: &str, access: &Access) -> Self {
        let address = |id: &str| {
            access
                .get(&format!("dfs.namenode.rpc-address.{authority}.{}", id.trim()))
                .map(Into::into)
        };
        let namenodes = match access.get(&format!("dfs.ha.namenodes.{authority}")) {
            Some(ids) => ids.split(',').filter_map(address).collect(),
            None => vec![authority.to_owned()],
        };
        Self { namenodes, user: access.user.clone(), connection: Mutex::default() }
    }

    pub async fn blocks(&self, path: &str) -> io::Result<Vec<Block>> {
        let request = Request { path: path.to_owned(), offset: 0, length: i64::MAX as u64 };
        let (mut connection, mut untried) = (self.connection.lock().await, self.namenodes.iter());
        let mut problem = io::Error::other("its name service lists no NameNode");
        loop {
            if let Some(connection) = &*connection {
                match connection
                    .call("getBlockLocations", &request.encode_length_delimited_to_vec())
                    .await
                {
                    Ok(answer) => return Ok(blocks(Response::decode_length_delimited(answer)?)),
                    Err(error) => problem = super::convert(error.into_error().into()),
                }
            }
            // A standby refuses, and the next may be the active one.
            let Some(address) = untried.next() else { return Err(problem) };
            *connection = self.connect(address).await.map_err(|error| problem = error).ok();
        }
    }

    async fn connect(&self, address: &str) -> io::Result<RpcConnection<()>> {
        let settings = RpcConnectionSettings {
            protocol: "org.apache.hadoop.hdfs.protocol.ClientProtocol",
            token_kind: "HDFS_DELEGATION_TOKEN",
            token_service: address,
            effective_user: self.user.clone(),
            auth: None,
            token_service_aliases: &[],
            token: None,
            server_principal: None,
        };
        let config = Configuration::new(Some(NO_CONFIG.into()), None).map_err(io::Error::other)?;
        let connection = RpcConnection::connect(address, settings, None, &config, RUNTIME.handle());
        connection.await.map_err(io::Error::other)
    }
}

fn blocks(response: Response) -> Vec<Block> {
    let replica = |Datanode { id: DatanodeId { ip, host }, location }| Replica {
        host,
        ip,
        rack: location.rsplit('/').next().unwrap_or_default().to_owned(),
    };
    let block = |LocatedBlock { offset, datanodes }| Block {
        offset,
        replicas: datanodes.into_iter().map(replica).collect(),
    };
    response.locations.blocks.into_iter().map(block).collect()
}
