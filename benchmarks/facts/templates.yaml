# The template writer's English. {s} is a fact's subject, and {a} its attribute or another way to say that.

any:
  - What is the {a} of {s}?
  - What's the {a} for {s}?
  - What is {s}'s {a}?
  - Tell me the {a} of {s}.
  - Give the {a} for {s}.
  - What {a} does {s} have?
  - Which {a} applies to {s}?
  - For {s}, what is the {a}?
  - Do you know the {a} of {s}?
  - "{s} has what {a}?"
  - "{s}: {a}?"
  - When it comes to {s}, what {a} is it?
  - I need the {a} that goes with {s}.
  - Which {a} does {s} use?

# {which} asks for the kind of value, as "how long" does.
typed:
  - "{which} is the {a} of {s}?"
  - "{which} is {s}'s {a}?"
  - "{which} does {s} have as its {a}?"
  - For {s}, {which} is the {a}?
  - The {a} of {s} is {which}?
  - "{which} would the {a} be for {s}?"

# Never taught.
panel:
  - Could you look up the {a} listed for {s}?
  - "{which} should I put down under {a} for {s}?"
  - Regarding {s}, I was wondering about its {a}.
  - Has anybody said what {a} {s} ended up with?
  - State, for {s}, the correct {a}.
  - "{which} was {s} given by way of {a}?"

# {clues} are a few words of the passage.
keywords:
  - "{which} ({s}, {clues})?"
  - "{which}: {s} {clues}?"
  - "{s}, {clues}: {which}?"
  - "{clues}, for {s}: {which}?"

gaps:
  - "Fill in the gap: {passage}"
  - "What is missing here? {passage}"
  - "Complete this: {passage}"

descriptions:
  - Which {category} goes with {s}?
  - What {category} do you associate with {s}?
  - Name the {category} that belongs to {s}.
  - Which {category} is the {a} of {s}?
  - I am after a {category}, the {a} of {s}. What is it?
  - Some {category} has to do with {a} and {s}. Which?
  - Think of {s} and its {a}. What {category} comes to mind?

openings:
  - "Quick question: {question}"
  - Remind me. {question}
  - I forget. {question}
  - Hello! {question}
  - "{question} Thanks."
  - "{question} Be brief."
  - "{question} I can't remember."
  - Just checking. {question}
  - Help me out. {question}
  - "Question: {question}"
  - One more thing. {question}
  - Sorry to ask. {question}

situations:
  - A colleague has just asked me about {s}. {question}
  - It is my first week, and I have to deal with {s}. {question}
  - I am filling in a form, and one box is still empty. {question}
  - We are making plans that involve {s}. {question}
  - Two of us disagree, so please settle it. {question}
  - Suppose a visitor wants to know about {s}. {question}
  - I am writing a guide for newcomers. {question}
  - Somebody rang this morning, and I promised to find out. {question}
  - My notes on {s} have gone missing. {question}
  - Imagine that you are explaining {s} to a friend. {question}
  - Before I go ahead, I want to get this right. {question}
  - I am revising for a quiz tomorrow. {question}
  - Something has come up with {s}. {question}
  - If I had to handle {s} myself, I would need to know this. {question}

# {name} is whose document it is, and {begun} a question without its mark.
settings:
  - "{begun} at {name}?"
  - "{begun} in {name}?"
  - "{begun}, for {name}?"
  - "At {name}: {question}"
  - This is about {name}. {question}
  - We are at {name}. {question}

# Words of a title that are no part of such a name.
titles: >-
  handbook manual guide guidelines policy procedures rules regulations notes instructions staff employee HR FAQ
  overview introduction welcome

headings:
  - "{heading}: {question}"
  - "{question} ({heading})"

# Through another fact: of the same subject, whose value is the subject, or just beside it.
links:
  same:
    - What is the {a} of the one whose {other_a} is {other_v}?
    - Something has {other_v} as its {other_a}. What is its {a}?
    - Its {other_a} is {other_v}. Which {a} does it have?
    - Take the one with the {other_a} {other_v}, and give its {a}.
  hop:
    - What is the {a} of the {other_a} of {other_s}?
    - Think of {other_s}'s {other_a}. What is its {a}?
    - Start from {other_s}, and find its {other_a}. Which {a} does that have?
  beside:
    - The {other_a} of {other_s} is {other_v}. {question}
    - I know that {other_s} has {other_v} as its {other_a}. {question}
    - Never mind the {other_a} of {other_s}. {question}

# The first whose patterns fit, in lower case. An attribute's own questions must begin with a `which` or an `also`.
values:
  - value: '(every|once|twice) .*|(dai|week|fortnight|month|quarter|year|hour|night)ly|annually'
    which: [how often, how frequently, at what interval]
    categories: [frequency, interval]
  - value: '\S+[ -](second|minute|hour|day|night|week|fortnight|month|year)s?|\S+ \w+ (hours|days)'
    which: [how long, "how many {unit}", how much time, for how long, how soon]
    also: [how often, how regularly, how far ahead, how early, how old, by when]
    categories: [length of time, duration, time span]
  - value: '\d{1,2}[:.]\d\d ?([ap]\.?m\.?)?|\d{1,2} ?([ap]\.?m\.?|o.clock)|noon|midday|midnight|dawn|dusk|sunrise|sunset'
    which: [when, at what time, what time, at what hour]
    categories: [time of day, hour]
  - value: '(.* )?(mon|tues|wednes|thurs|fri|satur|sun)days?( .*)?'
    which: [when, on which day, what day, which day of the week]
    categories: [day, weekday]
  - value: '(\d.* |(early|mid|late|.* of)[ -])?(january|february|march|april|may|june|july|august|september|october|november|december)( \d.*)?'
    which: [when, in which month, on what date]
    also: [by when, since when, how soon]
    categories: [date, month, time of year]
  - value: '1\d{3}|20\d\d'
    attribute: year|date|found|born|birth|built|open|launch|establish|since
    which: [when, in what year, which year, what number]
    categories: [year, number]
  - value: '.*\d ?(%|per ?cent)'
    which: [what percentage, how much, what share]
    categories: [percentage, proportion]
  - value: '.*\d ?(°.*|degrees?.*|kelvin)'
    which: [at what temperature, how many degrees, how hot, how cold]
    also: [how warm]
    categories: [temperature, number of degrees]
  - value: '.*\d ?((kilo|centi|milli)?met(re|er)s?|[kcm]?m|miles?|feet|inches|yards|paces|leagues|fathoms)'
    which: [how far, how long, "how many {unit}", what distance]
    also: [how]
    categories: [distance, measurement]
  - value: '.*\d ?((kilo|milli)?gram(me)?s?|[km]?g|kilos|tonnes?|tons?|ounces?)'
    which: [how heavy, how much, "how many {unit}", what weight]
    categories: [weight, amount]
  - value: '[$£€¥]\s?\d.*|.*\d (dollars|euros|pounds|pence|cents|crowns|marks|credits|coins|shillings|florins|tokens)'
    which: [how much, "how many {unit}", what sum, how much money]
    also: [how expensive]
    categories: [sum of money, amount]
  - value: '(\d[\d.,]*|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|(twen|thir|for|fif|six)ty\S*)( .*)?'
    which: [how many, "how many {unit}", how much, what number]
    also: [how]
    categories: [number, amount, figure]
  - value: >-
      (.*[ -])?(red|orange|yellow|green|blue|indigo|violet|purple|pink|brown|black|white|gr[ae]y|amber|teal|crimson|scarlet|maroon|ochre|silver|gold|turquoise|magenta|lilac|beige|cyan|lavender|mauve|saffron|vermilion)
    which: [what colour, which color, what shade]
    categories: [colour, shade]
  - value: '(.* )?(officer|manager|keeper|master|warden|clerk|steward|director|captain|chief|supervisor|secretary|engineer)|(dr|mr|mrs|ms|prof)\.? .*'
    also: [to whom]
    which: [who, which person, whom]
    categories: [person, role]
  - value: '(.* )?(room|hall|street|road|lane|pier|dock|quay|shed|yard|tower|building|floor|bay|gate|house|island|valley|harbou?r|station|cellar|loft|office)( \S+)?'
    which: [where, which place, in what place]
    categories: [place, location]
  - value: '[^@]*'
    attribute: >-
      \b(location|place|site|venue|destination|headquarters|whereabouts|(assembly|collection|delivery|departure|meeting|muster|pick-?up|drop-?off) point)$|^((street|postal|home) )?address$
    which: [where, which place, in what place]
    categories: [place, location]
  - value: '.*'
    attribute: '\b(manager|leader|chief|boss|director|chair|owner|holder|keeper|founder|author|deputy|supervisor|contact|approver|(governing|appeals?) body|authority|committee|supplier)$'
    also: [to whom]
    which: [who, whom, which people, what]
    categories: [person, group]
  - value: '.*'
    which: [what, which, what exactly]
    also: [who, where, to whom, how, when]
    categories: [name, thing]

# Words that may stand for each other in an attribute, and questions that ask for it with none of them.
attributes:
  - words: [leader, head, chief, boss, manager, director, chair, captain, president, ruler]
    asks: ["Who runs {s}?", "Who leads {s}?", "Who is in charge of {s}?", "Who heads {s}?", "Who does {s} report to?"]
  - words: [supervisor, overseer, superior]
    asks: ["Who does {s} report to?", "Who oversees {s}?", "To whom does {s} answer?"]
  - words: [owner, proprietor, holder, keeper, custodian]
    asks: ["Who owns {s}?", "Who does {s} belong to?", "Who looks after {s}?", "Who keeps {s}?"]
  - words: [founder, creator, inventor, originator, author, designer]
    asks: ["Who started {s}?", "Who came up with {s}?", "Who created {s}?", "Who is behind {s}?"]
  - words: [maker, manufacturer, builder, producer]
    asks: ["Who makes {s}?", "Who built {s}?"]
  - words: [supplier, provider, vendor, source, origin]
    asks: ["Where does {s} come from?", "Who supplies {s}?", "Who provides {s}?"]
  - words: [approver, approval, authority, signatory, permission]
    asks: ["Who signs off on {s}?", "Who must approve {s}?", "Whose consent does {s} need?"]
  - words: [contact, recipient, addressee]
    asks: ["Who should be told about {s}?", "Who do I go to about {s}?"]
  - words: [price, cost, fee, charge, fare, rate, toll, dues]
    asks: ["How much does {s} cost?", "What do you pay for {s}?", "How expensive is {s}?"]
  - words: [fine, penalty, surcharge, forfeit]
    asks: ["How much is one fined for {s}?", "What is the punishment for {s}?"]
  - words: [pay, wage, salary, stipend, allowance, bonus]
    asks: ["How much does {s} earn?", "What is {s} paid?"]
  - words: [discount, reduction, rebate]
    asks: ["How much comes off for {s}?"]
  - words: [budget, funding, funds]
    asks: ["How much may {s} spend?"]
  - words: [currency, money, coin]
    asks: ["What do people pay with in {s}?"]
  - words: [colour, color, shade, hue, tint]
    asks: ["What colour is {s}?", "What shade is {s} painted?", "What does {s} look like in colour?"]
  - words: [location, place, site, position, venue, address, whereabouts]
    asks: ["Where is {s}?", "Where can I find {s}?", "Where would I go for {s}?"]
  - words: [headquarters, base, home, seat]
    asks: ["Where is {s} based?", "Where does {s} operate from?"]
  - words: [capital]
    asks: ["Which city governs {s}?", "What is the main city of {s}?"]
  - words: [storage, store, depot]
    asks: ["Where is {s} kept?", "Where is {s} put away?"]
  - words: [destination, terminus]
    asks: ["Where does {s} go?", "Where does {s} end up?"]
  - words: [duration, length, period, term, span, time]
    asks: ["How long does {s} last?", "How long does {s} take?", "For how long does {s} go on?"]
  - words: [deadline, cutoff, due]
    asks: ["By when is {s} due?", "What is the latest for {s}?", "How soon must {s} be done?"]
  - words: [notice, warning]
    asks: ["How far ahead must {s} be announced?", "How early must one ask for {s}?"]
  - words: [interval, frequency, cycle, schedule]
    asks: ["How often does {s} happen?", "How regularly is {s} done?"]
  - words: [lifespan, lifetime, validity, life, expiry]
    asks: ["How long is {s} good for?", "When does {s} run out?"]
  - words: [retention, holding, keeping]
    asks: ["How long is {s} kept?"]
  - words: [founding, founded, establishment, established, launch]
    asks: ["When was {s} set up?", "When did {s} begin?", "Since when has {s} existed?"]
  - words: [start, opening, beginning, departure]
    asks: ["When does {s} open?", "When does {s} begin?"]
  - words: [end, closing, finish]
    asks: ["When does {s} shut?", "When is {s} over?"]
  - words: [meeting, gathering, assembly, session]
    asks: ["When does {s} meet?", "When does {s} get together?"]
  - words: [inspection, check, audit, review, test, examination]
    asks: ["When is {s} looked over?", "When is {s} checked?"]
  - words: [maintenance, service, repair, overhaul]
  - words: [cleaning, washing, scrubbing]
  - words: [replacement, renewal, change]
  - words: [delivery, shipment, arrival]
  - words: [leave, holiday, vacation]
  - words: [training, course, instruction, induction]
  - words: [capacity, room, volume]
    asks: ["How much can {s} hold?", "How many fit in {s}?", "How much can {s} carry?"]
  - words: [limit, maximum, cap, ceiling, most]
    asks: ["What is the most allowed for {s}?", "How high may {s} go?"]
  - words: [minimum, least, threshold, lowest]
    asks: ["What is the least needed for {s}?"]
  - words: [number, count, total, quantity, amount]
  - words: [size, area, extent]
    asks: ["How big is {s}?", "How large is {s}?"]
  - words: [weight, mass, load]
    asks: ["How heavy is {s}?", "How much does {s} weigh?"]
  - words: [height, altitude, elevation]
    asks: ["How tall is {s}?", "How high is {s}?"]
  - words: [depth]
    asks: ["How deep is {s}?", "How far down does {s} go?"]
  - words: [width, breadth, diameter]
    asks: ["How wide is {s}?", "How far across is {s}?"]
  - words: [distance, range, reach]
    asks: ["How far is {s}?", "How far does {s} go?"]
  - words: [speed, pace, velocity]
    asks: ["How fast is {s}?", "How quickly does {s} move?"]
  - words: [temperature, heat, warmth]
    asks: ["How hot is {s}?", "How warm must {s} be?", "How cold is {s}?"]
  - words: [age]
    asks: ["How old is {s}?"]
  - words: [population, inhabitants, residents]
    asks: ["How many people live in {s}?"]
  - words: [members, membership, staff, crew, employees, workers]
  - words: [name, title, nickname, codename, designation]
    asks: ["What is {s} called?", "What is {s} known as?", "What does {s} go by?"]
  - words: [code, identifier, reference, ID]
  - words: [password, passphrase, watchword]
    asks: ["What must one say to get into {s}?"]
  - words: [emblem, symbol, logo, badge, crest, mascot, mark]
    asks: ["What stands for {s}?", "What picture represents {s}?"]
  - words: [motto, slogan, saying]
  - words: [signal, alarm, alert, call, sound]
    asks: ["What announces {s}?", "What do you hear for {s}?"]
  - words: [label, tag, sticker, marker]
    asks: ["How is {s} marked?"]
  - words: [material, substance, fabric, ingredient]
    asks: ["What is {s} made of?", "What goes into {s}?"]
  - words: [fuel, power, energy]
    asks: ["What does {s} run on?", "What drives {s}?"]
  - words: [food, diet, feed]
    asks: ["What does {s} eat?", "What does {s} live on?"]
  - words: [language, tongue]
    asks: ["What is spoken in {s}?"]
  - words: [product, export, output, crop]
    asks: ["What does {s} produce?", "What does {s} sell?"]
  - words: [purpose, use, function, role, job]
    asks: ["What is {s} for?", "What does {s} do?"]
  - words: [type, kind, sort, category, class]
  - words: [shape, form, outline]
  - words: [flavour, taste, smell, scent]
  - words: [tool, instrument, device, equipment]
  - words: [record, log, register, ledger, book]
    asks: ["Where is {s} written down?"]
  - words: [backup, substitute, deputy, reserve, spare]
    asks: ["What stands in for {s}?", "Who takes over from {s}?"]
  - words: [partner, ally, twin]
    asks: ["Who does {s} work with?", "What is {s} paired with?"]
  - words: [moon, satellite]
