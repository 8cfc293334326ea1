//! A job's output, in the colours that a terminal would give it.

use anstream::adapter::WinconBytes;
use anstyle::{Ansi256Color, Color, Effects, Style};
use anstyle_lossy::{color_to_ansi, palette::Palette};
use maud::{Markup, html};

/// Ends any escape sequence. One that was cut off would otherwise hide all the lines after it.
const CANCEL_AND_BREAK: &str = "\x18\n";

pub fn coloured(output: &str) -> Markup {
    let (mut terminal, output) = (WinconBytes::new(), output.replace('\n', CANCEL_AND_BREAK));
    html! { @for (style, text) in terminal.extract_next(output.as_bytes()) {
        @if style.is_plain() { (text) } @else { span class=(classes(style)) { (text) } }
    } }
}

/// The page's policy allows no inline styles, so each colour becomes the nearest of the eight that have a class.
fn classes(style: Style) -> String {
    let number =
        |colour: Color| Ansi256Color::from_ansi(color_to_ansi(colour, Palette::default())).index() % 8;
    let colours = [("fg", style.get_fg_color()), ("bg", style.get_bg_color())];
    let colours =
        colours.into_iter().filter_map(|(layer, colour)| Some(format!("{layer}{}", number(colour?))));
    let effects = [(Effects::BOLD, "bold"), (Effects::ITALIC, "italic"), (Effects::UNDERLINE, "underline")];
    let effects = effects.into_iter().filter(|(effect, _)| style.get_effects().contains(*effect));
    Vec::from_iter(colours.chain(effects.map(|(_, class)| class.to_owned()))).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colour_codes_become_classes_and_text_stays_text() {
        for (output, shown) in [
            ("\x1b[1;31m<b>\x1b[0m é", r#"<span class="fg1 bold">&lt;b&gt;</span> é"#),
            ("\x1b[37;42mok\x1b[m\x1b[2K", r#"<span class="fg7 bg2">ok</span>"#),
            ("\x1b[38;2;0;0;200mblue", r#"<span class="fg4">blue</span>"#),
            ("\x1b]8;;javascript:x\x07link", "link"),
            ("one\x1b]0;cut off\ntwo", "one\ntwo"),
        ] {
            assert_eq!(coloured(output).into_string(), shown);
        }
    }
}
