//! Building and changing a tree, comparing two, and writing one out.

use serde::{Serialize, Serializer};

use super::tree::{self, Member, Node, Value};

impl Node {
    pub fn string(line: usize, text: impl Into<String>) -> Self {
        Self { line, value: Value::Text(text.into()) }
    }

    pub fn boolean(line: usize, flag: bool) -> Self {
        Self { line, value: Value::Bool(flag) }
    }

    pub fn numeral(line: usize, number: impl ToString) -> Self {
        Self { line, value: Value::Number(number.to_string()) }
    }

    pub fn strings(line: usize, texts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let items = texts.into_iter().map(|text| Self::string(line, text));
        Self { line, value: Value::List(items.collect()) }
    }

    pub fn object(line: usize) -> Self {
        Self { line, value: Value::Map(Vec::new()) }
    }

    pub fn is_object(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    /// Every member as it was written; none if this is no object.
    pub fn pairs(&self) -> &[Member] {
        match &self.value {
            Value::Map(members) => members,
            _ => &[],
        }
    }

    /// The items of a list; none if this is no list.
    pub fn items(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            _ => &[],
        }
    }

    /// The node at the end of a path of keys, however they are spelled.
    pub fn find(&self, path: &[&str]) -> Option<&Self> {
        path.iter().try_fold(self, |node, key| Some(&node.member(key)?.node))
    }

    pub fn find_text(&self, key: &str) -> Option<&str> {
        self.find(&[key])?.text().ok()
    }

    /// The value under exactly this name, as a server's or a variable's has to be.
    pub fn named(&self, name: &str) -> Option<&Self> {
        self.pairs().iter().find(|member| member.name == name).map(|member| &member.node)
    }

    /// The value under a name, which is an empty object if it is new.
    pub fn child(&mut self, name: &str) -> &mut Self {
        let line = self.line;
        let members = self.pairs_mut();
        let index = members.iter().position(|member| member.name == name).unwrap_or_else(|| {
            members.push(Member { name: name.to_owned(), line, node: Self::object(line) });
            members.len() - 1
        });
        &mut members[index].node
    }

    /// Sets a name's value, in its old place if it has one.
    pub fn set(&mut self, name: &str, node: Self) {
        let member = Member { name: name.to_owned(), line: node.line, node };
        let members = self.pairs_mut();
        match members.iter_mut().find(|old| old.name == name) {
            Some(old) => *old = member,
            None => members.push(member),
        }
    }

    /// Removes a key, however it is spelled.
    pub fn take(&mut self, key: &str) -> Option<Self> {
        let index = self.pairs().iter().position(|member| tree::same_word(&member.name, key))?;
        Some(self.pairs_mut().remove(index).node)
    }

    /// The members, after making an object of anything else.
    pub fn pairs_mut(&mut self) -> &mut Vec<Member> {
        if !self.is_object() {
            self.value = Value::Map(Vec::new());
        }
        let Value::Map(members) = &mut self.value else { unreachable!("it was made an object") };
        members
    }

    /// Every string value, at any depth.
    pub fn all_texts(&self) -> Vec<&str> {
        match &self.value {
            Value::Text(text) => vec![text],
            Value::List(items) => items.iter().flat_map(Self::all_texts).collect(),
            Value::Map(members) => members.iter().flat_map(|it| it.node.all_texts()).collect(),
            Value::Null | Value::Bool(_) | Value::Number(_) => Vec::new(),
        }
    }

    /// Replaces every string value, at any depth.
    pub fn rewrite(&mut self, change: &impl Fn(&str) -> String) {
        match &mut self.value {
            Value::Text(text) => *text = change(text),
            Value::List(items) => items.iter_mut().for_each(|item| item.rewrite(change)),
            Value::Map(members) => members.iter_mut().for_each(|it| it.node.rewrite(change)),
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }

    /// A copy with each object's members in the order of their names.
    pub fn sorted(&self) -> Self {
        let value = match &self.value {
            Value::List(items) => Value::List(items.iter().map(Self::sorted).collect()),
            Value::Map(members) => {
                let sort =
                    |it: &Member| Member { name: it.name.clone(), line: 0, node: it.node.sorted() };
                let mut members: Vec<_> = members.iter().map(sort).collect();
                members.sort_by(|a, b| a.name.cmp(&b.name));
                Value::Map(members)
            }
            scalar => scalar.clone(),
        };
        Self { line: self.line, value }
    }

    /// Whether two trees hold the same values, on whatever lines and in whatever order of keys.
    pub fn means(&self, other: &Self) -> bool {
        self.sorted().to_json() == other.sorted().to_json()
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("every key is a string")
    }
}

impl Serialize for Node {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.value {
            Value::Null => serializer.serialize_unit(),
            Value::Bool(flag) => serializer.serialize_bool(*flag),
            Value::Number(text) => match text.parse::<serde_json::Number>() {
                Ok(number) => number.serialize(serializer),
                Err(_) => serializer.serialize_str(text),
            },
            Value::Text(text) => serializer.serialize_str(text),
            Value::List(items) => serializer.collect_seq(items),
            Value::Map(members) => {
                serializer.collect_map(members.iter().map(|member| (&member.name, &member.node)))
            }
        }
    }
}
