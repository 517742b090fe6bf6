//! The manual's pages. Tests take their snippets from here, so that a page can't drift.

use crate::repository;

pub struct Block {
    pub line: usize,
    pub language: String,
    pub text: String,
}

pub struct Page {
    pub name: String,
    /// All but the blocks.
    pub prose: String,
    pub blocks: Vec<Block>,
}

impl Page {
    /// `name` is a path in the repository.
    #[track_caller]
    pub fn read(name: &str) -> Self {
        let text = std::fs::read_to_string(repository().join(name));
        let text = text.unwrap_or_else(|error| panic!("{name}: {error}"));
        let mut page = Self { name: name.into(), prose: String::new(), blocks: Vec::new() };
        let mut lines = text.split_inclusive('\n').zip(1..);
        while let Some((text, line)) = lines.next() {
            let Some(language) = text.trim().strip_prefix("```") else {
                page.prose += text;
                continue;
            };
            let inside = lines.by_ref().map(|(text, _)| text);
            let text = inside.take_while(|text| text.trim() != "```").collect();
            page.blocks.push(Block { line, language: language.into(), text });
        }
        page
    }

    #[track_caller]
    pub fn block_with(&self, words: &str) -> &Block {
        let found = Vec::from_iter(self.blocks.iter().filter(|block| block.text.contains(words)));
        assert_eq!(found.len(), 1, "blocks of {} with `{words}`", self.name);
        found[0]
    }
}

/// The one block of `page` that holds `words`. Write both as plain literals, in the file of the
/// test: the inventory in `e2e/manual` follows each test's source to these calls.
#[track_caller]
pub fn block(page: &str, words: &str) -> String {
    Page::read(page).block_with(words).text.clone()
}
