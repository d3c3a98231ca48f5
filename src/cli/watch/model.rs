//! All that `watch` knows, and how news changes it.

use std::collections::VecDeque;
use std::time::Instant;

use ratatui::crossterm::event::KeyEvent;

use super::WatchEnd;
use super::page::{Page, Purpose};
use crate::api::{Checkpoint, Lift};
use crate::audit::LogLine;
use crate::cli::words::Tone;
use crate::control::protocol::{CheckpointsReply, Question, QuestionId, StatusReply, Topic};

/// How many lines of the log are kept.
const FEED: usize = 2000;

pub enum ScreenInput {
    Key(KeyEvent),
    Paste(String),
    Resized,
    News(News),
    Ended(WatchEnd),
}

pub enum News {
    Asked(Box<Question>),
    Answered(QuestionId),
    /// All questions that wait. Only the held changes among them are news, since no event tells of those.
    Held(Vec<Question>),
    Logged(Vec<LogLine>),
    State(Box<StatusReply>, CheckpointsReply),
    Page(Page),
    Title(String),
    /// Escaped.
    Notice(String, Tone),
}

#[derive(Default)]
pub struct Model {
    /// Which guard this is. Escaped.
    pub title: String,
    pub status: Option<StatusReply>,
    /// Newest first.
    pub checkpoints: Vec<Checkpoint>,
    /// The one that `start` names.
    pub start: Option<String>,
    /// The chosen checkpoint, by id so that a new one does not move the choice. `None` follows the newest.
    pub chosen: Option<String>,
    /// Oldest first.
    pub feed: VecDeque<LogLine>,
    /// How many of the feed's newest lines are scrolled out of sight.
    pub feed_back: usize,
    /// The first is on the screen.
    pub questions: VecDeque<Question>,
    /// The question that was last drawn, and since when.
    pub shown: Option<(QuestionId, Instant)>,
    /// What the key for `allow` is offered for, and since when.
    pub offered: Option<(Lift, Instant)>,
    /// What it has been pressed for.
    pub lifted: Vec<Lift>,
    /// The pattern that is being typed for the first question.
    pub pattern: Option<String>,
    /// Covers all but the question.
    pub page: Option<Page>,
    /// Escaped. It stays until the next key.
    pub notice: Option<(String, Tone)>,
    /// How many lines of the feed or the page were last drawn.
    pub visible_lines: usize,
}

impl Model {
    pub fn new(title: String) -> Self {
        Self { title, visible_lines: 1, ..Self::default() }
    }

    pub fn learn(&mut self, news: News) {
        match news {
            News::Asked(question) => {
                self.questions.retain(|known| known.id != question.id);
                // Something waits for this one, and nothing for a held change.
                let place = self.questions.iter().position(|known| known.topic == Topic::Held);
                if place == Some(0) {
                    self.leave_question();
                }
                self.questions.insert(place.unwrap_or(self.questions.len()), *question);
            }
            News::Held(mut held) => {
                held.retain(|question| question.topic == Topic::Held);
                let is_gone = |known: &&Question| known.topic == Topic::Held && held.iter().all(|it| it.id != known.id);
                let gone: Vec<_> = self.questions.iter().filter(is_gone).map(|known| known.id).collect();
                gone.into_iter().for_each(|id| self.learn(News::Answered(id)));
                held.retain(|question| self.questions.iter().all(|known| known.id != question.id));
                self.questions.extend(held);
            }
            News::Answered(id) => {
                if self.questions.front().is_some_and(|first| first.id == id) {
                    self.leave_question();
                }
                self.questions.retain(|question| question.id != id);
            }
            News::Logged(records) => {
                if self.feed_back > 0 {
                    self.feed_back += records.len();
                }
                self.feed.extend(records);
                self.feed.drain(..self.feed.len().saturating_sub(FEED));
            }
            News::State(status, listed) => {
                let mut lifts = status.refusals.iter().rev().filter_map(|refusal| refusal.lift.clone());
                let latest = lifts.find(|lift| !self.lifted.contains(lift));
                if self.offered.as_ref().map(|(lift, _)| lift) != latest.as_ref() {
                    self.offered = latest.map(|lift| (lift, Instant::now()));
                }
                (self.status, self.checkpoints, self.start) = (Some(*status), listed.checkpoints, listed.start);
            }
            News::Title(title) => self.title = title,
            News::Page(page) => (self.page, self.notice) = (Some(page), None),
            News::Notice(words, tone) => self.notice = Some((words, tone)),
        }
    }

    /// Drops what belongs to the first question, before another takes its place.
    pub fn leave_question(&mut self) {
        self.pattern = None;
        self.page.take_if(|page| page.purpose == Purpose::Question);
    }

    pub fn chosen_index(&self) -> usize {
        self.checkpoints.iter().position(|checkpoint| Some(&checkpoint.id) == self.chosen.as_ref()).unwrap_or(0)
    }
}
