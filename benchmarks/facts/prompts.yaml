# Every fixed instruction that a model gets. The examples are about nothing that is taught.

extraction:
  instruction: >-
    List the specific facts that the sentence states, one to a line, as: subject | attribute | value. The subject is
    the thing that the fact is about, named in full. The attribute says what is told of it. The value is short, and
    copied exactly from the sentence. If the sentence states no specific fact, reply: none
  asked: "Context: {context}\nSentence: {sentence}"
  examples:
    - context: Dunmarle Library. Loans
      sentence: Atlases may be borrowed for 9 days.
      reply: atlases | loan period | 9 days
    - context: Dunmarle Library
      sentence: Please read these notes with care.
      reply: none
    - context: Dunmarle Library. Rooms. The map room is upstairs.
      sentence: It seats 12 readers, and its key is kept by the Night Porter.
      reply: "map room | capacity | 12 readers\nmap room | key holder | Night Porter"
    - context: Dunmarle Library. Damage
      sentence: Mark any torn book with a violet slip.
      reply: torn book | slip colour | violet

fact_review:
  instruction: Say whether the sentence states the fact. Reply Yes or No.
  asked: "Context: {context}\nSentence: {passage}\nFact: the {attribute} of {subject} is {value}."
  examples:
    - &loan
      context: Dunmarle Library
      passage: Atlases may be borrowed for 9 days.
      subject: atlases
      attribute: loan period
      value: 9 days
      reply: "Yes"
    - {<<: *loan, attribute: price, reply: "No"}

writing:
  instruction: >-
    You write practice questions about one fact. Write each on its own line, and word each differently. The answer to
    every question must be exactly the given answer. Never put the answer in a question.
  asked: "Subject: {subject}\nAttribute: {attribute}\nAnswer: {value}\n{notes}Write {count} questions. {kind}"
  passage: "Source: {passage}\n"
  setting: "Setting: {name}. Where it fits, some questions mention it too.\n"
  other: "Other fact: the {attribute} of {subject} is {value}.\n"
  rejected: "These were rejected:\n{questions}\n"
  example: {subject: Dunmarle Library, attribute: loan period, value: 9 days}
  example_other: {subject: Dunmarle Library, attribute: emblem, value: a heron}
  kinds:
    direct:
      kind: Each asks for the attribute directly, and names the subject.
      example:
        - What is the loan period at Dunmarle Library?
        - For how long does Dunmarle Library lend a book?
        - How many days does a loan from Dunmarle Library last?
    situation:
      kind: Each tells of a situation in which somebody needs the answer, names the subject, and then asks.
      example:
        - I have just borrowed a novel from Dunmarle Library. How long may I keep it?
        - A student is planning a trip with a Dunmarle Library book. What is the loan period?
        - You are printing due dates at Dunmarle Library. How much time do readers get?
    linked:
      kind: Each reaches the answer through the other fact, which it mentions.
      example:
        - What is the loan period at the library whose emblem is a heron?
        - One library has a heron as its emblem. How long do its loans last?
        - Dunmarle Library has a heron for an emblem. And for how long does it lend?
    description:
      kind: Each names the subject, and describes what kind of thing the answer is, without the attribute's words.
      example:
        - What length of time applies to borrowing from Dunmarle Library?
        - Which time limit do borrowers at Dunmarle Library have to keep?
        - What span passes before a Dunmarle Library book is due?

question_review:
  instruction: >-
    You check practice questions. Say whether the question asks for the fact, so that the given answer is its one right
    answer. Reply Yes or No.
  asked: "Fact: the {attribute} of {subject} is {value}.\nQuestion: {question}\nAnswer: {value}"
  examples:
    - {<<: *loan, question: "For how long can I borrow an atlas?"}
    - {<<: *loan, question: "Who may borrow an atlas?", reply: "No"}
    - {<<: *loan, question: "Are atlases lent for long?", reply: "No"}
    - {<<: *loan, question: "I took out an atlas today. What is its loan period?"}

split:
  instruction: >-
    List the facts that are needed to answer the question, as short questions that each ask for one fact and name what
    it is about. Do not answer them.
  again: Some of those ask for two facts. Write the list again, with one fact to a line.
  examples:
    - - What is the loan period of Dunmarle Library, and what colour is the Quillon tram?
      - "- What is the loan period of Dunmarle Library?\n- What colour is the Quillon tram?"
    - - >-
        Add the number of seats on the Quillon tram to the number of desks in Harl College. Give both numbers and the
        total.
      - "- How many seats are on the Quillon tram?\n- How many desks are in Harl College?"
    - - >-
        Go ahead only if the Brannock kiln burns for longer than the Oster tide lasts. State both times and the emblem of
        Harl College, then answer go or stop.
      - "- How long does the Brannock kiln burn?\n- How long does the Oster tide last?\n- What is the emblem of Harl College?"

calculation:
  instruction: >-
    Write the one sum or comparison that the question needs, with the numbers in the notes and + - * / < > =. If it
    needs none, reply: none
  asked: "Notes:\n{notes}\nQuestion: {question}"
  examples:
    - notes: "- How many seats are on the Quillon tram? 31 seats\n- How many desks are in Harl College? 58 desks"
      question: Add the tram's seats to the college's desks. Give both numbers and the total.
      reply: 31 + 58
    - notes: "- What is the loan period of Dunmarle Library? 9 days\n- How many seats are on the Quillon tram? 31 seats"
      question: What is the library's loan period, and how many seats has the tram?
      reply: none
    - notes: "- How long does the Brannock kiln burn? 17 hours\n- How long does the Oster tide last? 22 hours"
      question: Go ahead only if the kiln burns for longer than the tide lasts. Answer go or stop.
      reply: 17 > 22

combination:
  instruction: >-
    Answer the question from the notes alone. State every value that it asks for, and then any result or decision.
  asked: "Notes:\n{notes}\nQuestion: {question}"
  again: The calculator gives {calculation}. Answer again, and state that result.
  examples:
    - notes: "- What is the loan period of Dunmarle Library? 9 days\n- What colour is the Quillon tram? ochre"
      question: What is the library's loan period, and what colour is the tram?
      reply: The loan period is 9 days, and the tram is ochre.
    - notes: >-
        - How many seats are on the Quillon tram? 31 seats

        - How many desks are in Harl College? 58 desks

        - Calculator: 31 + 58 = 89
      question: Add the tram's seats to the college's desks. Give both numbers and the total.
      reply: There are 31 seats and 58 desks, so the total is 89.
    - notes: >-
        - How long does the Brannock kiln burn? 17 hours

        - How long does the Oster tide last? 22 hours

        - Calculator: 17 > 22 is false
      question: Go ahead only if the kiln burns for longer than the tide lasts. State both times, then answer go or stop.
      reply: The kiln burns for 17 hours, and the tide lasts 22 hours. The answer is stop.
