//! The fields of a server's form: how each is put to a person, and what a typed answer means.

use serde_json::Value;

use crate::schema::Members;

#[derive(Debug)]
pub struct Field {
    pub name: String,
    required: bool,
    schema: Value,
}

/// The fields in the server's own order.
pub fn fields(schema: &str) -> Vec<Field> {
    #[derive(Default, serde::Deserialize)]
    #[serde(default)]
    struct Form {
        properties: Members,
        required: Value,
    }
    let Form { properties, required } = serde_json::from_str(schema).unwrap_or_default();
    let field = |(name, schema): (String, Box<serde_json::value::RawValue>)| Field {
        required: items(&required).any(|required| *required == name),
        schema: serde_json::from_str(schema.get()).unwrap_or_default(),
        name,
    };
    properties.into_iter().map(field).collect()
}

impl Field {
    /// The lines to show before the prompt: what it is for, and its choices.
    pub fn explanation(&self) -> Vec<String> {
        let numbered = self
            .choices()
            .into_iter()
            .zip(1..)
            .map(|((_, title), number)| format!("  {number}. {title}"));
        self.schema["description"].as_str().map(String::from).into_iter().chain(numbered).collect()
    }

    /// Such as `Age (integer) [30]`.
    pub fn label(&self) -> String {
        let kind = match (self.kind(), self.choices().is_empty()) {
            ("array", _) => "any, with commas between",
            (_, false) => "one of these",
            ("boolean", _) => "y/n",
            ("string", _) => self.schema["format"].as_str().unwrap_or("text"),
            (kind, _) => kind,
        };
        let title = self.schema["title"].as_str().unwrap_or(&self.name);
        match &self.schema["default"] {
            Value::Null if self.required => format!("{title} ({kind})"),
            Value::Null => format!("{title} ({kind}, optional)"),
            default => format!("{title} ({kind}) [{}]", plain(default)),
        }
    }

    /// The value of an answer, or what is wrong with it. `None` leaves the field to its default.
    pub fn read(&self, answer: &str) -> Result<Option<Value>, String> {
        let word = answer.trim();
        if word.is_empty() {
            let needed = self.required && self.schema["default"].is_null();
            return if needed { Err("an answer is needed".to_owned()) } else { Ok(None) };
        }
        Ok(Some(match self.kind() {
            "array" => {
                let chosen: Vec<_> = word
                    .split(',')
                    .map(|word| self.choose(word.trim()))
                    .collect::<Result<_, _>>()?;
                self.within(["minItems", "maxItems"], chosen.len() as f64, " choices")?;
                chosen.into()
            }
            _ if !self.choices().is_empty() => self.choose(word)?,
            "boolean" => yes_or_no(word).ok_or("answer y or n")?.into(),
            kind @ ("integer" | "number") => {
                let wanted = if kind == "number" { "give a number" } else { "give a whole number" };
                let number = word.parse::<serde_json::Number>().ok();
                let number = number.filter(|it| kind == "number" || !it.is_f64()).ok_or(wanted)?;
                self.within(["minimum", "maximum"], number.as_f64().unwrap_or_default(), "")?;
                number.into()
            }
            _ => {
                self.within(
                    ["minLength", "maxLength"],
                    answer.chars().count() as f64,
                    " characters",
                )?;
                answer.into()
            }
        }))
    }

    fn kind(&self) -> &str {
        self.schema["type"].as_str().unwrap_or("string")
    }

    /// Each value with its title, in whichever of the protocol's three forms they are given.
    fn choices(&self) -> Vec<(&Value, String)> {
        let schema = if self.kind() == "array" { &self.schema["items"] } else { &self.schema };
        let bare =
            items(&schema["enum"]).enumerate().map(|(at, value)| (value, &schema["enumNames"][at]));
        let titled = items(&schema["oneOf"])
            .chain(items(&schema["anyOf"]))
            .map(|one| (&one["const"], &one["title"]));
        bare.chain(titled)
            .map(|(value, title)| (value, plain(if title.is_null() { value } else { title })))
            .collect()
    }

    /// A choice by its value, its title or its number, in that order.
    fn choose(&self, word: &str) -> Result<Value, String> {
        let choices = self.choices();
        let named = choices
            .iter()
            .find(|(value, title)| plain(value) == word || title.eq_ignore_ascii_case(word));
        let numbered = || choices.get(word.parse::<usize>().ok()?.checked_sub(1)?);
        match named.or_else(numbered) {
            Some((value, _)) => Ok((*value).clone()),
            None if choices.is_empty() => Ok(word.into()),
            None => Err(format!("give a number from 1 to {}", choices.len())),
        }
    }

    fn within(&self, keys: [&str; 2], size: f64, unit: &str) -> Result<(), String> {
        match keys.map(|key| self.schema[key].as_f64()) {
            [Some(least), _] if size < least => Err(format!("give at least {least}{unit}")),
            [_, Some(most)] if size > most => Err(format!("give at most {most}{unit}")),
            _ => Ok(()),
        }
    }
}

pub fn yes_or_no(word: &str) -> Option<bool> {
    match word.trim().to_lowercase().as_str() {
        "y" | "yes" | "true" => Some(true),
        "n" | "no" | "false" => Some(false),
        _ => None,
    }
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_answer_takes_its_fields_type_or_says_what_is_wrong() {
        let titled =
            json!([{ "const": "s", "title": "Small" }, { "const": "l", "title": "Large" }]);
        for (schema, answer, expected) in [
            (json!({ "type": "string" }), " as typed ", Ok(Some(json!(" as typed ")))),
            (json!({ "type": "string" }), "", Err("an answer is needed")),
            (json!({ "type": "string", "default": "x" }), "", Ok(None)),
            (json!({ "type": "string", "maxLength": 2 }), "abc", Err("give at most 2 characters")),
            (json!({ "type": "integer" }), "1.5", Err("give a whole number")),
            (json!({ "type": "number", "minimum": 2 }), "1.5", Err("give at least 2")),
            (json!({ "type": "boolean" }), "Yes", Ok(Some(json!(true)))),
            (json!({ "enum": ["2", "1"] }), "1", Ok(Some(json!("1")))),
            (json!({ "oneOf": titled }), "2", Ok(Some(json!("l")))),
            (json!({ "oneOf": titled }), "0", Err("give a number from 1 to 2")),
            (
                json!({ "type": "array", "items": { "anyOf": titled } }),
                "large, 1",
                Ok(Some(json!(["l", "s"]))),
            ),
        ] {
            let form = json!({ "properties": { "it": schema }, "required": ["it"] });
            let read = fields(&form.to_string())[0].read(answer);
            assert_eq!(read, expected.map_err(String::from), "{schema} {answer:?}");
        }
    }
}
