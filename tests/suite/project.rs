//! The source tree and the manual, held against what they say of themselves.

use std::{fs, path::Path};

fn sources(path: &Path) -> Vec<String> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path.with_extension("rs")).into_iter().collect(),
    }
}

#[test]
fn imports_run_one_way_and_the_protocol_knows_no_http() {
    let declared = include_str!("../../src/lib.rs").lines();
    let modules: Vec<&str> = declared
        .filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';'))
        .collect();
    assert!(modules.len() > 10);
    for (index, module) in modules.iter().enumerate() {
        for source in sources(&Path::new("src").join(module)) {
            assert!(!source.contains("#[path"));
            assert!(
                !["identity", "store", "pacing", "protocol", "steps"].contains(module)
                    || !source.contains("lambda_http"),
                "{module}"
            );
            let imports =
                source.split("use crate::").skip(1).map(|rest| rest.split(';').next().unwrap());
            let paths = imports.flat_map(|import| import.split(['{', '}', ',', ' ', '\n']));
            for first in paths.filter_map(|path| Some(path.split_once("::")?.0)) {
                assert!(!modules[index + 1..].contains(&first), "{module} imports from {first}");
            }
        }
    }
}

#[test]
fn the_guides_first_example_is_the_starter() {
    let guide = include_str!("../../docs/library.md");
    assert!(guide.contains(include_str!("../../examples/starter/src/main.rs")));
    let manifest = include_str!("../../examples/starter/Cargo.toml")
        .replace(r#"path = "../..""#, r#"git = "<this repository's URL>""#);
    let lines = manifest.lines().filter(|line| !line.contains("own workspace"));
    assert!(guide.contains(&Vec::from_iter(lines).join("\n")));
    let template = include_str!("../../examples/starter/template.yaml");
    assert!(include_str!("../../docs/running.md").contains(template));
}

#[test]
fn every_link_between_the_manuals_pages_leads_somewhere() {
    let pages = fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|page| page.extension().is_some_and(|kind| kind == "md"));
    let link = regex_lite::Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    for page in pages.chain(["README.md".into(), "CHANGELOG.md".into()]) {
        for found in link.captures_iter(&fs::read_to_string(&page).unwrap()) {
            let target =
                if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let text =
                fs::read_to_string(target).unwrap_or_else(|_| panic!("{page:?}: {}", &found[0]));
            let anchor = |heading: &str| {
                let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
                words.replace(|c: char| !c.is_alphanumeric() && c != '-', "")
            };
            let mut anchors = text.lines().filter(|line| line.starts_with('#')).map(anchor);
            let is_there =
                found.get(2).is_none_or(|wanted| anchors.any(|anchor| anchor == wanted.as_str()));
            assert!(is_there, "{page:?}: {}", &found[0]);
        }
    }
}
