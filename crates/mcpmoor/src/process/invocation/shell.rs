//! Splits a shell script into commands and words, and says where each word stands.
//!
//! It expands nothing, and knows only enough of the grammar to find the programs that a script runs.

use std::ops::Range;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Token {
    /// A word without its quotes, and its place in the script.
    Word(String, Range<usize>),
    EndOfCommand,
    OpenSubshell,
    CloseSubshell,
}

pub(super) fn tokens(script: &str) -> Vec<Token> {
    let mut tokens = Vec::new();
    let mut chars = script.char_indices().peekable();
    while let Some(&(start, first)) = chars.peek() {
        if first == '#' {
            while chars.next_if(|&(_, char)| char != '\n').is_some() {}
            continue;
        }
        if ends_word(first) {
            chars.next();
            match first {
                ' ' | '\t' => {}
                '(' => tokens.extend([Token::EndOfCommand, Token::OpenSubshell]),
                ')' => tokens.extend([Token::EndOfCommand, Token::CloseSubshell]),
                _ => tokens.push(Token::EndOfCommand),
            }
            continue;
        }
        let (mut text, mut quote, mut depth) = (String::new(), None, 0);
        while let Some(&(_, char)) = chars.peek() {
            let substitutes = char == '(' && (depth > 0 || text.ends_with('$'));
            let redirects = char == '&' && text.ends_with(['>', '<']);
            if quote.is_none() && depth == 0 && ends_word(char) && !substitutes && !redirects {
                break;
            }
            chars.next();
            match (char, quote) {
                ('\'' | '"' | '`', None) => quote = Some(char),
                _ if quote == Some(char) => quote = None,
                ('\\', None | Some('"')) => {
                    text.extend(chars.next().map(|(_, it)| it).filter(|&it| it != '\n'));
                }
                ('(' | ')', None) => {
                    depth += if char == '(' { 1 } else { -1 };
                    text.push(char);
                }
                _ => text.push(char),
            }
        }
        let span = start..chars.peek().map_or(script.len(), |&(end, _)| end);
        if &script[span.clone()] != "\\\n" {
            tokens.push(Token::Word(text, span));
        }
    }
    tokens.push(Token::EndOfCommand);
    tokens
}

fn ends_word(char: char) -> bool {
    " \t\n;&|()".contains(char)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_lose_their_quotes_and_keep_their_places() {
        let script = "é 'b c'\"d\" \\\n $(x y)/z 2>&1 # it's\n(e\\ f)&&g '";
        let shown = tokens(script).into_iter().map(|token| match token {
            Token::Word(text, span) => format!("<{text}|{}>", &script[span]),
            Token::EndOfCommand => ";".into(),
            Token::OpenSubshell => "(".into(),
            Token::CloseSubshell => ")".into(),
        });
        assert_eq!(
            shown.collect::<String>(),
            r#"<é|é><b cd|'b c'"d"><$(x y)/z|$(x y)/z><2>&1|2>&1>;;(<e f|e\ f>;);;<g|g><|'>;"#
        );
    }
}
