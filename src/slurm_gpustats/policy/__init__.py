"""Acts on idle jobs. Deciding (`rules`), observing, mailing and recording are apart; `enforce` joins them."""
