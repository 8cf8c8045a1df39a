//! Submitting an app, whose master is then one of YARN's.

use std::str::FromStr;

use axum::{
    Json,
    http::{StatusCode, Uri, header},
    response::IntoResponse,
};
use clew_hadoop::{
    manager::{Nodes, submission},
    to_yarn,
    wire::{
        ApplicationId, LaunchContext, LocalResource, Priority, Resource, SubmissionContext, Url,
        local_resource::Kind,
    },
};
use clew_proto::{
    limits::{Invalid, require},
    v1::Resources,
};
use clew_rm::HadoopConfig;
use serde_json::{Value, json};

use super::{Answer, Call, field::Field, resource};
use crate::problem::Result;

pub async fn reserve(call: Call) -> Answer {
    let (_, maximum) = hadoop_of(&call).await?;
    Ok(Json(json!({
        "application-id": call.site.ids.app(call.client.reserve().await?.0).to_string(),
        "maximum-resource-capability": resource(&to_yarn(Some(&maximum))),
    })))
}

pub async fn submit(call: Call, Json(body): Json<Value>) -> Result<impl IntoResponse> {
    let (site, body) = (&call.site, Field::root(&body));
    let app = site.ids.app(call.app_id(&body.get("application-id").required()?.text()?)?.0);
    let (context, (hadoop, maximum)) = (context(app, &body)?, hadoop_of(&call).await?);
    let gateways = hadoop.gateways(&call.client.resourcemanagers().await?);
    call.client.submit(submission(context, site.ids, hadoop, gateways, maximum)?).await?;
    let location = format!("{}/ws/v1/cluster/apps/{app}", site.url);
    Ok((StatusCode::ACCEPTED, [(header::LOCATION, location)]))
}

/// The gateway's config and the largest container, if the cluster can run YARN's apps.
async fn hadoop_of(call: &Call) -> Result<(&HadoopConfig, Resources)> {
    let nodes = Nodes::new(call.client.nodes().await?);
    let hadoop = call.site.hadoop.as_ref().filter(|_| nodes.present > 0);
    let closed = "YARN's apps need [hadoop] in the configs of the ResourceManagers and the nodes";
    Ok((hadoop.ok_or_else(|| Invalid(closed.into()))?, nodes.maximum))
}

fn context(app: ApplicationId, body: &Field) -> Result<SubmissionContext, Invalid> {
    let (spec, size) =
        (body.get("am-container-spec").required()?, body.get("resource").required()?);
    let credentials = spec.get("credentials");
    for unsupported in
        [credentials.get("tokens"), credentials.get("secrets"), spec.get("service-data")]
    {
        require(unsupported.get("entry").list().next().is_none(), || {
            format!("clew does not take `{}` over REST", unsupported.path)
        })?;
    }
    let master = LaunchContext {
        commands: spec.get("commands").get("command").texts()?,
        env: spec.get("environment").map(Field::text)?,
        resources: spec.get("local-resources").map(local_resource)?,
        ..LaunchContext::default()
    };
    let labels = ["am-container-node-label-expression", "app-node-label-expression"];
    let label = labels.map(|name| body.get(name)).into_iter().find(|label| !label.is_absent());
    Ok(SubmissionContext {
        app: Some(app),
        name: body.get("application-name").text()?,
        queue: body.get("queue").text()?,
        kind: body.get("application-type").text()?,
        tags: body.get("application-tags").get("tag").texts()?,
        priority: Some(Priority { value: body.get("priority").integer()? }),
        max_attempts: body.get("max-app-attempts").integer()?,
        unmanaged: body.get("unmanaged-AM").flag()?,
        keep_containers: body.get("keep-containers-across-application-attempts").flag()?,
        label: label.map(|label| label.text()).transpose()?.unwrap_or_default(),
        master: Some(master),
        master_size: Some(Resource {
            memory_mib: size.get("memory").integer()?,
            vcores: size.get("vCores").integer()?,
            entries: Vec::new(),
        }),
        ..SubmissionContext::default()
    })
}

fn local_resource(file: &Field) -> Result<LocalResource, Invalid> {
    let (source, kind) = (file.get("resource").required()?, file.get("type").required()?);
    let kind = Kind::from_str_name(&kind.text()?)
        .ok_or_else(|| kind.is_not("FILE, ARCHIVE or PATTERN"))?;
    let url = parse_url(&source.text()?).ok_or_else(|| source.is_not("a URL"))?;
    Ok(LocalResource {
        url: Some(url),
        kind: kind.into(),
        modified: file.get("timestamp").required()?.integer()?,
        pattern: file.get("pattern").text()?,
    })
}

/// Hadoop leaves the host out in two ways: `hdfs:///path` and `file:/path`.
fn parse_url(text: &str) -> Option<Url> {
    let (scheme, rest) =
        text.split_once(":/").unwrap_or(("", text.strip_prefix('/').unwrap_or("")));
    let (authority, path) =
        rest.strip_prefix('/').map_or(Some(("", rest)), |it| it.split_once('/'))?;
    let authority =
        Some(authority).filter(|it| !it.is_empty()).map(Uri::from_str).transpose().ok()?;
    Some(Url {
        scheme: scheme.into(),
        host: authority.as_ref().and_then(Uri::host).unwrap_or_default().into(),
        port: authority.and_then(|it| it.port_u16()).map_or(-1, i32::from),
        path: format!("/{}", percent_encoding::percent_decode_str(path).decode_utf8().ok()?),
    })
    .filter(|_| !path.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_submission_reads_in_each_of_yarns_spellings_or_names_its_fault() {
        let read = |spec: Value, memory: Value| {
            let body = json!({ "am-container-spec": spec, "resource": { "memory": memory } });
            context(ApplicationId::default(), &Field::root(&body)).map_err(|invalid| invalid.0)
        };
        let entry = json!({ "key": "A", "value": 1 });
        let single = json!({ "commands": { "command": "x" }, "environment": { "entry": entry } });
        let listed =
            json!({ "commands": { "command": ["x"] }, "environment": { "entry": [entry] } });
        let context = read(single, json!("64")).unwrap();
        assert_eq!(context, read(listed, json!(64)).unwrap());
        assert_eq!(context.master.unwrap().env["A"], "1");

        let fault = |spec| read(spec, json!(1)).unwrap_err();
        assert_eq!(
            read(json!({}), json!("1G")).unwrap_err(),
            "`resource.memory` is not a whole number"
        );
        assert_eq!(fault(json!(null)), "`am-container-spec` is missing");
        assert!(fault(json!({ "environment": { "A": "1" } })).contains("is not of the form"));
        assert!(
            fault(json!({ "credentials": { "tokens": { "entry": entry } } })).contains("tokens`")
        );
    }

    #[test]
    fn urls_read_as_hadoop_writes_them() {
        let read = |text| {
            parse_url(text).map(|it| format!("{}|{}|{}|{}", it.scheme, it.host, it.port, it.path))
        };
        assert_eq!(read("hdfs://head:9000/a%20b").unwrap(), "hdfs|head|9000|/a b");
        assert_eq!(read("hdfs:///a").unwrap(), "hdfs||-1|/a");
        assert_eq!(read("file:/a/b").unwrap(), "file||-1|/a/b");
        assert_eq!(read("/a").unwrap(), "||-1|/a");
        assert_eq!(["a", "hdfs://head", ""].map(read), [None, None, None]);
    }
}
