//! A user's calls about queues, and the place of apps in them.

use clew_proto::{
    AppId,
    v1::{
        AppMove, AppPriority, AppStatus, Empty, QueueFile, QueueRef, QueueStatus,
        queues_client::QueuesClient,
    },
};

use crate::{Client, Error};

impl Client {
    /// Every queue, each before its children.
    pub async fn queues(&self) -> Result<Vec<QueueStatus>, Error> {
        Ok(self
            .call(Empty {}, async |link, it| QueuesClient::new(link).list_queues(it).await)
            .await?
            .queues)
    }

    pub async fn queue(&self, path: &str) -> Result<QueueStatus, Error> {
        self.call(QueueRef { path: path.into() }, async |link, it| {
            QueuesClient::new(link).get_queue(it).await
        })
        .await
    }

    /// Replaces the queues with those of a queue file's `text`.
    pub async fn reload_queues(&self, text: String) -> Result<Vec<QueueStatus>, Error> {
        let file = QueueFile { text };
        Ok(self
            .call(file, async |link, it| QueuesClient::new(link).reload_queues(it).await)
            .await?
            .queues)
    }

    pub async fn move_app(&self, app: AppId, queue: &str) -> Result<AppStatus, Error> {
        let change = AppMove { app: app.0, queue: queue.into() };
        self.call(change, async |link, it| QueuesClient::new(link).move_app(it).await).await
    }

    pub async fn set_priority(&self, app: AppId, priority: i32) -> Result<AppStatus, Error> {
        let change = AppPriority { app: app.0, priority };
        self.call(change, async |link, it| QueuesClient::new(link).set_priority(it).await).await
    }
}
