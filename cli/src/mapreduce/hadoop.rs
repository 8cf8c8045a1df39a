//! Hadoop Streaming's options, in clew's spelling.

use std::ffi::OsString;

use anyhow::{Context, Result, bail};
use clap::{Args, Command};

const REFUSED: [&str; 9] = [
    "-io",
    "-inputreader",
    "-libjars",
    "-conf",
    "-fs",
    "-jt",
    "-lazyOutput",
    "-mapdebug",
    "-reducedebug",
];

/// Takes the words after `clew mapreduce`.
pub fn respell(words: impl Iterator<Item = OsString>) -> Result<Vec<OsString>> {
    let (mut words, mut respelt) = (words.peekable(), Vec::new());
    let switches = switches();
    let takes_next_word = |option: &str| {
        let name = option.strip_prefix("--");
        name.is_some_and(|name| !name.contains('=') && switches.iter().all(|it| it != name))
    };
    while let Some(word) = words.next() {
        let option = word.to_str().unwrap_or_default();
        match option {
            "-verbose" => {}
            "-background" => respelt.push("--detach".into()),
            "-help" | "-info" => respelt.push("--help".into()),
            _ if REFUSED.contains(&option) => {
                bail!("clew does not support {option}, and without it the result might differ")
            }
            // Its value may look like an option.
            _ if option == "-D" || takes_next_word(option) => {
                let value = words.next();
                respelt.extend([word].into_iter().chain(value));
            }
            _ if translate(option, "").is_ok_and(|words| words.is_none()) => respelt.push(word),
            _ => loop {
                let value = words.next().and_then(|value| value.into_string().ok());
                let value = value.with_context(|| format!("{option} needs a value, in UTF-8"))?;
                respelt
                    .extend(translate(option, &value)?.into_iter().flatten().map(OsString::from));
                // These take all words up to the next option, as a shell's pattern gives them.
                let more = words.peek().is_some_and(|it| !it.as_encoded_bytes().starts_with(b"-"));
                if !(more && matches!(option, "-input" | "-file")) {
                    break;
                }
            },
        }
    }
    Ok(respelt)
}

/// The long names of those of clew's own options that take no value.
fn switches() -> Vec<String> {
    let mut command = super::Args::augment_args(Command::new("mapreduce"));
    command.build();
    let switches = command.get_arguments().filter(|option| !option.get_action().takes_values());
    switches.filter_map(|option| option.get_long().map(str::to_owned)).collect()
}

/// Nothing, if the option is not one of Hadoop's.
fn translate(option: &str, value: &str) -> Result<Option<Vec<String>>> {
    let one = |start: &str| vec![format!("{start}={value}")];
    let each = |start: &str| Vec::from_iter(list(value).map(|item| format!("{start}={item}")));
    Ok(Some(match (option, value) {
        ("-reducer", "NONE") => vec!["--reducers=0".into()],
        ("-reducer", "org.apache.hadoop.mapred.lib.IdentityReducer") => Vec::new(),
        ("-mapper" | "-combiner" | "-reducer", _)
            if value == "aggregate" || value.starts_with("org.apache.") =>
        {
            bail!("{option} {value} is a Java class, and clew runs commands")
        }
        ("-mapper" | "-combiner" | "-reducer" | "-output" | "-file", _) => {
            one(&format!("-{option}"))
        }
        ("-input", _) => each("--input"),
        ("-files" | "-cacheFile", _) => each("--file"),
        // Hadoop's link keeps the archive's whole name.
        ("-archives" | "-cacheArchive", _) => {
            let named = |item: String| match item.contains('#') {
                true => item,
                false => format!("{item}#{}", item.rsplit(['/', '=']).next().unwrap_or_default()),
            };
            each("--archive").into_iter().map(named).collect()
        }
        ("-numReduceTasks", _) => one("--reducers"),
        ("-cmdenv", _) => one("--env"),
        ("-jobconf", _) => vec![format!("-D{value}")],
        ("-partitioner", _) => one("-Dmapred.partitioner.class"),
        ("-inputformat", _) => one("-Dmapred.input.format.class"),
        ("-outputformat", _) => one("-Dmapred.output.format.class"),
        _ => return Ok(None),
    }))
}

/// Splits at the commas that are not within a pattern's braces.
fn list(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    text.split(move |letter| {
        depth += i32::from(letter == '{') - i32::from(letter == '}');
        letter == ',' && depth == 0
    })
}

#[test]
fn hadoops_spellings_become_clews_and_values_are_left_alone() {
    let respelt =
        |line: &str| respell(line.split(' ').map(Into::into)).map(|it| it.join(" ".as_ref()));
    assert_eq!(
        respelt("-D a=-input --local -input a,b/{c,d} e -archives x/e.tgz,f.zip#g --name -files -reducer NONE -q").unwrap(),
        "-D a=-input --local --input=a --input=b/{c,d} --input=e --archive=x/e.tgz#e.tgz --archive=f.zip#g --name -files --reducers=0 -q"
    );
    for (line, why) in [
        ("-io typedbytes", "support -io"),
        ("-reducer aggregate", "Java class"),
        ("-input", "needs a value"),
    ] {
        assert!(respelt(line).unwrap_err().to_string().contains(why), "{line}");
    }
}
