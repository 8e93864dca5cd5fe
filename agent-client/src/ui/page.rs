//! The page's files, which are built into the program.

use http::StatusCode;

use super::{Reply, whole};

macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("page/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "index.html",
    "icon.svg",
    "style.css",
    "api.js",
    "detail.js",
    "format.js",
    "list.js",
    "main.js",
    "pen.js",
    "transcript.js",
    "viewer.js"
];

pub fn file(path: &str) -> Reply {
    let wanted = if path.is_empty() { "index.html" } else { path };
    let Some((name, text)) = FILES.iter().find(|(name, _)| *name == wanted) else {
        return whole(StatusCode::NOT_FOUND, "text/plain", "there is no such page\n");
    };
    let media_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    whole(StatusCode::OK, media_type, *text)
}
