//! The proxy in the system's own settings, on macOS and Windows. Configuration scripts (PAC) are
//! not run.

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct SystemProxy {
    pub(super) http: Option<String>,
    pub(super) https: Option<String>,
    /// For a scheme that has no proxy of its own.
    pub(super) socks: Option<String>,
    /// In the syntax of `NO_PROXY`.
    pub(super) bypass: String,
}

#[cfg(not(any(target_os = "macos", windows)))]
pub(super) fn read() -> SystemProxy {
    SystemProxy::default()
}

#[cfg(target_os = "macos")]
pub(super) fn read() -> SystemProxy {
    let output = std::process::Command::new("/usr/sbin/scutil").arg("--proxy").output();
    output.map(|output| from_scutil(&String::from_utf8_lossy(&output.stdout))).unwrap_or_default()
}

#[cfg(windows)]
pub(super) fn read() -> SystemProxy {
    const KEY: &str = r"Software\Microsoft\Windows\CurrentVersion\Internet Settings";
    match windows_registry::CURRENT_USER.open(KEY) {
        Ok(key) if key.get_u32("ProxyEnable").is_ok_and(|enabled| enabled != 0) => from_registry(
            &key.get_string("ProxyServer").unwrap_or_default(),
            key.get_string("ProxyOverride").unwrap_or_default(),
        ),
        _ => SystemProxy::default(),
    }
}

/// Reads lines of `Key : value`. The settings of single interfaces follow the general ones.
#[cfg(any(target_os = "macos", test))]
fn from_scutil(output: &str) -> SystemProxy {
    let general = output.split("__SCOPED__").next().unwrap_or_default();
    let pairs = || general.lines().filter_map(|line| line.trim().split_once(" : "));
    let value = |key: &str| pairs().find(|(name, _)| *name == key).map(|(_, value)| value);
    let proxy = |kind: &str, scheme: &str| {
        value(&format!("{kind}Enable")).filter(|enabled| *enabled == "1")?;
        let (host, port) = (value(&format!("{kind}Proxy"))?, value(&format!("{kind}Port"))?);
        Some(format!("{scheme}://{host}:{port}"))
    };
    let exceptions = pairs().skip_while(|(name, _)| *name != "ExceptionsList").skip(1);
    let mut bypass: Vec<_> =
        exceptions.map_while(|(index, host)| index.parse::<u32>().ok().map(|_| host)).collect();
    bypass.extend((value("ExcludeSimpleHostnames") == Some("1")).then_some("<local>"));
    SystemProxy {
        http: proxy("HTTP", "http"),
        https: proxy("HTTPS", "http"),
        socks: proxy("SOCKS", "socks"),
        bypass: bypass.join(","),
    }
}

/// `servers` is one `host:port` for everything, or a list such as `http=a:1;https=b:2;socks=c:3`.
#[cfg(any(windows, test))]
fn from_registry(servers: &str, bypass: String) -> SystemProxy {
    let entries = || servers.split([';', ' ']).filter(|entry| !entry.is_empty());
    let named = |prefix: &str| entries().find_map(|entry| entry.strip_prefix(prefix));
    let general = entries().find(|entry| !entry.contains('='));
    SystemProxy {
        http: named("http=").or(general).map(str::to_owned),
        https: named("https=").or(general).map(str::to_owned),
        socks: named("socks=").map(|at| format!("socks://{}", at.trim_start_matches("socks://"))),
        bypass,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_settings_of_macos_are_read() {
        let output = "<dictionary> {\n  ExceptionsList : <array> {\n    0 : *.local\n    \
            1 : 169.254/16\n  }\n  ExcludeSimpleHostnames : 1\n  HTTPEnable : 0\n  HTTPPort : 1\n  \
            HTTPProxy : off\n  HTTPSEnable : 1\n  HTTPSPort : 8080\n  HTTPSProxy : p.test\n}\n";
        let expected = SystemProxy {
            https: Some("http://p.test:8080".into()),
            bypass: "*.local,169.254/16,<local>".into(),
            ..SystemProxy::default()
        };
        assert_eq!(from_scutil(output), expected);
    }

    #[test]
    fn the_settings_of_windows_are_read() {
        let one = from_registry("p:1", String::new());
        assert_eq!((one.http.as_deref(), one.https.as_deref()), (Some("p:1"), Some("p:1")));
        let SystemProxy { http, https, socks, .. } =
            from_registry("https=s:2;socks=k:3", "".into());
        assert_eq!((http, https, socks), (None, Some("s:2".into()), Some("socks://k:3".into())));
    }
}
