//! The pages fit together: links lead somewhere, and the READMEs show what the product shows.

use std::path::{Path, PathBuf};

use crate::{READMES, repository_file};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn pages_in_docs() -> Vec<String> {
    let names = root().join("docs").read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.ends_with(".md")).map(|name| format!("docs/{name}")).collect()
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(page).unwrap().to_lowercase();
    let headings = text.lines().filter(|line| line.starts_with('#')).map(|line| line.trim_start_matches(['#', ' ']));
    let is_dropped = |c: char| !c.is_alphanumeric() && !"-_".contains(c);
    headings.map(|heading| heading.replace(' ', "-").replace(is_dropped, "")).collect()
}

#[test]
fn every_link_leads_to_a_page_and_a_heading() {
    let mut broken = Vec::new();
    for page in pages_in_docs().into_iter().chain(READMES.map(String::from)).chain(["CHANGELOG.md".into()]) {
        let text = repository_file(&page);
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let here = root().join(&page);
            let target: PathBuf = if file.is_empty() { here } else { here.with_file_name(file) };
            if !target.exists() || !(anchor.is_empty() || anchors(&target).iter().any(|known| known == anchor)) {
                broken.push(format!("{page}: {link}"));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn each_readme_lists_every_page_and_shows_watch_as_it_is() {
    let picture = format!("```text\n{}\n```", repository_file("docs/watch.txt").trim_end());
    for name in READMES {
        let readme = repository_file(name);
        assert!(readme.contains(&picture), "{name} needs a fresh copy of docs/watch.txt");
        for page in pages_in_docs() {
            assert!(readme.contains(&format!("]({page}) |")), "{name} does not list {page}");
        }
    }
}
