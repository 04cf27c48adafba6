from actors import App, ChatAgent, Owner, tool

ORDERS = {"A17": "shipped", "B42": "cancelled"}


class Clerk(ChatAgent):
    access = Owner()
    instructions = "You answer questions about orders. Look each order up. Be brief."
    temperature = 0

    @tool
    def order_status(self, order_id: str) -> str:
        """Look up the status of an order."""
        return ORDERS.get(order_id, "unknown")


app = App(agents=[Clerk])
