//! An optional duration as a JSON number, for `#[serde(with = …)]`.

macro_rules! unit {
    ($name:ident, $per_second:literal) => {
        pub mod $name {
            use std::time::Duration;

            use serde::{Deserialize, Deserializer, Serialize, Serializer};

            pub fn serialize<S: Serializer>(
                time: &Option<Duration>,
                to: S,
            ) -> Result<S::Ok, S::Error> {
                time.map(|time| time.as_micros() as f64 / (1e6 / $per_second)).serialize(to)
            }

            pub fn deserialize<'de, D: Deserializer<'de>>(
                from: D,
            ) -> Result<Option<Duration>, D::Error> {
                let time = |count: f64| Duration::try_from_secs_f64(count / $per_second);
                Option::deserialize(from)?.map(time).transpose().map_err(serde::de::Error::custom)
            }
        }
    };
}

unit!(seconds, 1.0);
unit!(milliseconds, 1000.0);
