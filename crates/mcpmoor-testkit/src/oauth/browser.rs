//! A user who follows every redirect and submits every form, on loopback only.

use std::collections::BTreeMap;

use http::header::{CONTENT_TYPE, COOKIE, LOCATION, SET_COOKIE};
use url::{Url, form_urlencoded};

/// Where browsing ended.
#[derive(Debug)]
pub struct Page {
    /// Its address.
    pub url: String,
    /// Its status; 0 if it was not visited.
    pub status: u16,
    /// Its HTML.
    pub text: String,
}

/// A plain HTTP client with no proxy, which follows no redirect.
pub fn http_client() -> reqwest::Client {
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    builder.redirect(reqwest::redirect::Policy::none()).build().expect("a plain client")
}

/// Goes on from `url` to a page with no form. With `stop_at_callback`, the redirect that carries
/// a login's `state` back is not followed, as when the browser is on another machine.
pub async fn browse(url: &str, stop_at_callback: bool) -> Page {
    let (client, mut cookies) = (http_client(), BTreeMap::new());
    let (mut url, mut form) = (Url::parse(url).expect("a URL"), None::<String>);
    for _ in 0..30 {
        let has = |wanted: &str| url.query_pairs().any(|(name, _)| name == wanted);
        if stop_at_callback && has("state") && !has("client_id") {
            return Page { url: url.into(), status: 0, text: String::new() };
        }
        assert!(matches!(url.host_str(), Some("127.0.0.1" | "localhost")), "{url} is not loopback");
        let request = match form.take() {
            Some(form) => (client.post(url.clone()).body(form))
                .header(CONTENT_TYPE, "application/x-www-form-urlencoded"),
            None => client.get(url.clone()),
        };
        let jar: Vec<_> = cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let reply = request.header(COOKIE, jar.join("; ")).send().await.expect("the page loads");
        for cookie in reply.headers().get_all(SET_COOKIE) {
            let pair =
                cookie.to_str().ok().and_then(|text| text.split(';').next()?.split_once('='));
            cookies.extend(pair.map(|(name, value)| (name.to_owned(), value.to_owned())));
        }
        let status = reply.status().as_u16();
        let location =
            reply.headers().get(LOCATION).and_then(|it| it.to_str().ok()).map(str::to_owned);
        let text = reply.text().await.expect("the page loads");
        let next = match (location, first_form(&text)) {
            (Some(location), _) => location,
            (None, Some((action, fields))) if status == 200 => {
                form = Some(fields);
                action
            }
            (None, _) => return Page { url: url.into(), status, text },
        };
        url = url.join(&next).expect("a URL");
    }
    panic!("browsing does not end, and is at {url}");
}

/// Like [`browse`], for a test with no runtime.
pub fn browse_blocking(url: &str, stop_at_callback: bool) -> Page {
    super::runtime().block_on(browse(url, stop_at_callback))
}

/// A form's action, and its fields with every blank filled in.
fn first_form(html: &str) -> Option<(String, String)> {
    fn attribute<'a>(tag: &'a str, name: &str) -> Option<&'a str> {
        let (tag, _) = tag.split_once('>')?;
        tag.split_once(&format!(" {name}=\""))?.1.split('"').next()
    }
    let form = html.split_once("<form")?.1.split("</form>").next()?;
    let inputs = form.split("<input").skip(1);
    let fields = inputs.filter_map(|tag| {
        Some((attribute(tag, "name")?, attribute(tag, "value").unwrap_or("tester")))
    });
    let fields = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    Some((attribute(form, "action")?.to_owned(), fields))
}
