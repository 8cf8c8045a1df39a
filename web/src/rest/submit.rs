//! Submitting an app, whose master is then one of YARN's.

use std::{any::type_name, collections::BTreeMap, str::FromStr};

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

use super::{Answer, Call, resource};
use crate::problem::Result;

pub async fn reserve(call: Call) -> Answer {
    let maximum = largest_container(&call).await?.1;
    Ok(Json(json!({
        "application-id": call.site.ids.app(call.client.reserve().await?.0).to_string(),
        "maximum-resource-capability": resource(&to_yarn(Some(&maximum))),
    })))
}

pub async fn submit(call: Call, Json(body): Json<Value>) -> Result<impl IntoResponse> {
    let (site, body) = (&call.site, Field::root(&body));
    let app = site.ids.app(call.app_id(&body.get("application-id").required()?.text()?)?.0);
    let (context, (hadoop, maximum)) = (context(app, &body)?, largest_container(&call).await?);
    let gateways = hadoop.gateways(&call.client.resourcemanagers().await?);
    call.client.submit(submission(context, site.ids, hadoop, gateways, maximum)?).await?;
    let location = format!("{}/ws/v1/cluster/apps/{app}", site.url);
    Ok((StatusCode::ACCEPTED, [(header::LOCATION, location)]))
}

async fn largest_container(call: &Call) -> Result<(&HadoopConfig, Resources)> {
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
    let label = labels.map(|name| body.get(name)).into_iter().find(|label| !label.value.is_null());
    Ok(SubmissionContext {
        app: Some(app),
        name: body.get("application-name").text()?,
        queue: body.get("queue").text()?,
        kind: body.get("application-type").text()?,
        tags: body.get("application-tags").get("tag").texts()?,
        priority: Some(Priority { value: body.get("priority").parse()? }),
        max_attempts: body.get("max-app-attempts").parse()?,
        unmanaged: body.get("unmanaged-AM").parse()?,
        keep_containers: body.get("keep-containers-across-application-attempts").parse()?,
        label: label.map(|label| label.text()).transpose()?.unwrap_or_default(),
        master: Some(master),
        master_size: Some(Resource {
            memory_mib: size.get("memory").parse()?,
            vcores: size.get("vCores").parse()?,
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
        modified: file.get("timestamp").required()?.parse()?,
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

/// A part of a request. YARN's JSON is XML's in disguise: a number may come as a string, a list of
/// one as that one, and a map as a list of entries.
pub struct Field<'a> {
    value: &'a Value,
    path: String,
}

impl<'a> Field<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self { value, path: String::new() }
    }

    pub fn get(&self, name: &str) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        Self { value: &self.value[name], path: format!("{}{dot}{name}", self.path) }
    }

    pub fn required(self) -> Result<Self, Invalid> {
        require(!self.value.is_null(), || format!("`{}` is missing", self.path)).map(|()| self)
    }

    /// The default if it is absent.
    pub fn parse<T: FromStr + Default>(&self) -> Result<T, Invalid> {
        if self.value.is_null() {
            return Ok(T::default());
        }
        let wanted = if type_name::<T>() == "bool" { "true or false" } else { "a whole number" };
        self.text()?.parse().map_err(|_| self.is_not(wanted))
    }

    fn text(&self) -> Result<String, Invalid> {
        match self.value {
            Value::Null => Ok(String::new()),
            Value::String(text) => Ok(text.clone()),
            Value::Number(_) | Value::Bool(_) => Ok(self.value.to_string()),
            Value::Array(_) | Value::Object(_) => Err(self.is_not("a single value")),
        }
    }

    fn list(&self) -> impl Iterator<Item = Self> {
        let items = match self.value {
            Value::Null => &[],
            Value::Array(items) => &items[..],
            one => std::slice::from_ref(one),
        };
        items.iter().map(|value| Self { value, path: self.path.clone() })
    }

    fn texts(&self) -> Result<Vec<String>, Invalid> {
        self.list().map(|item| item.text()).collect()
    }

    fn map<T>(
        &self,
        read: impl Fn(&Self) -> Result<T, Invalid>,
    ) -> Result<BTreeMap<String, T>, Invalid> {
        // A plain object would otherwise be read as empty.
        let listed = self.value.as_object().is_some_and(|it| it.keys().all(|key| key == "entry"));
        if !listed && !self.value.is_null() {
            return Err(self.is_not(r#"of the form {"entry": [{"key": ..., "value": ...}]}"#));
        }
        let pair = |it: Self| Ok((it.get("key").required()?.text()?, read(&it.get("value"))?));
        self.get("entry").list().map(pair).collect()
    }

    fn is_not(&self, wanted: &str) -> Invalid {
        Invalid(format!("`{}` is not {wanted}", self.path))
    }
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
