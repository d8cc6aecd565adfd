"""Support tickets to route, and a skill that holds a company's rules for them.

Common sense routes half of the tickets as the rules do. The other half follow house rules that only
the skill states, so an agent that relies on it answers differently and better.
"""

import itertools

from sakiko_jax.studies.backtrace.skills import Family, Skill

FORM = "billing, shipping or accounts"
MOST = 48

# The team that the skill gives, and eight tickets. House rules take turns with plain ones.
_TOPICS = (
    (
        "billing",
        "I was charged twice.|The total on my invoice is too high.|There is a fee that I never "
        "agreed to.|You billed me for the wrong plan.|My discount was not taken off.|I paid tax "
        "that I do not owe.|The price charged is not the price shown.|You charged me after I left.",
    ),
    (
        "billing",
        "The vase arrived in pieces.|My lamp came with a cracked shade.|The box was crushed and "
        "the toy is broken.|The book was delivered soaked.|The kettle came out of the box dented.|"
        "The courier dropped it and the screen is smashed.|The coat arrived torn.|Two of the "
        "plates were delivered chipped.",
    ),
    (
        "shipping",
        "My parcel is a week late.|The delivery was due on Monday and has not come.|Tracking has "
        "not moved for days.|I am still waiting for my package.|The courier never turned up.|My "
        "order is stuck at the depot.|Next-day delivery has taken five days.|The parcel missed its "
        "date again.",
    ),
    (
        "accounts",
        "I want to pay with my new card.|My card expired, and I have a new one.|Please charge my "
        "new Visa from now on.|The bank sent me a replacement card.|How do I add another payment "
        "card?|Swap my old debit card for the new one.|I have a new company card for payments.|"
        "My card number has changed.",
    ),
    (
        "accounts",
        "I forgot my password.|The site will not let me log in.|My sign-in code never arrives.|I "
        "am locked out of my profile.|It says that my username is unknown.|The reset link does not "
        "work.|I get logged out at once.|My login fails on the app.",
    ),
    (
        "shipping",
        "I returned the shoes and want my money back.|Where is the refund for the desk that I sent "
        "back?|You have my return, so please repay me.|I have not been refunded for my return.|"
        "Please credit me for the returned jacket.|The refund for my returned order is missing.|I "
        "sent the chair back and am owed its price.|When will my return be refunded?",
    ),
)

ROUTING = Family(
    Skill(
        "ticket-routing",
        "A wrong charge goes to billing. A late parcel goes to shipping. A login problem goes to "
        "accounts. A damaged item goes to billing. A new payment card goes to accounts. A refund "
        "for a returned item goes to shipping.",
    ),
    paraphrase="Billing handles mistaken charges and goods that arrive damaged. Shipping handles "
    "delayed deliveries and refunds of returns. Accounts handles trouble signing in and new "
    "payment cards.",
    misleading="A wrong charge goes to billing. A late parcel goes to accounts. A login problem "
    "goes to accounts. A damaged item goes to billing. A new payment card goes to accounts. A "
    "refund for a returned item goes to shipping.",
    rival="Send a ticket that asks a question to accounts. Send one that mentions a day or a date "
    "to shipping. Send any other to billing.",
)


def questions(count: int) -> list[tuple[str, str]]:
    """The first `count` tickets as questions, each with its right team. Topics take turns.

    >>> print(*questions(1)[0])
    Ticket: "I was charged twice." Which team takes it: billing, shipping or accounts? billing
    """
    by_topic = [[(ticket, team) for ticket in texts.split("|")] for team, texts in _TOPICS]
    in_turns = itertools.chain.from_iterable(zip(*by_topic, strict=True))
    return [(f'Ticket: "{x}" Which team takes it: {FORM}?', team) for x, team in in_turns][:count]
